//! The threads and the scratch memory that all kernels of one executor reuse.

use super::scratch::ScratchBuffer;
use super::tasks::{TaskRunner, ThreadPool};

/// Scratch memory grows on demand and is kept between runs, so a kernel allocates nothing once it is warm.
#[derive(Default)]
pub struct Workspace {
    pub(super) tasks: TaskRunner,
    /// Intermediate data that all tasks of a step share.
    pub(super) staging: ScratchBuffer,
    /// A weight operand that is packed during the run.
    pub(super) packed_operand: ScratchBuffer,
    /// One flag for each output pixel of a Winograd convolution.
    pub(super) pixel_flags: ScratchBuffer,
}

impl Workspace {
    pub fn thread_pool(&self) -> ThreadPool {
        self.tasks.thread_pool
    }

    pub fn set_thread_pool(&mut self, thread_pool: ThreadPool) {
        self.tasks.thread_pool = thread_pool;
    }

    /// The bytes of scratch memory that are currently allocated.
    pub fn allocated_bytes(&self) -> usize {
        let buffers = [&self.tasks.scratch, &self.staging, &self.packed_operand, &self.pixel_flags];
        buffers.iter().map(|buffer| buffer.capacity()).sum()
    }

    /// Frees all scratch memory. It holds nothing between steps, so this is valid between any two.
    pub fn release(&mut self) {
        let thread_pool = self.thread_pool();
        *self = Workspace::default();
        self.set_thread_pool(thread_pool);
    }
}
