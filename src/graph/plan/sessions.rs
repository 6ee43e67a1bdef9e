//! An executor's storage for the state buffers of its sessions.

use std::collections::BTreeMap;

use super::view::BufferId;

/// The storage of each state buffer of each session. Runs outside a session use session 0.
#[derive(Default)]
pub struct Sessions<T> {
    /// The session of the current run.
    pub current: u32,
    storage: BTreeMap<(u32, BufferId), T>,
}

impl<T: Default> Sessions<T> {
    /// The current session's storage for `buffer`, if it has any yet.
    pub fn get(&self, buffer: BufferId) -> Option<&T> {
        self.storage.get(&(self.current, buffer))
    }

    /// The current session's storage for `buffer`, which is created if it is absent.
    pub fn get_mut(&mut self, buffer: BufferId) -> &mut T {
        self.storage.entry((self.current, buffer)).or_default()
    }

    /// The storage of one session.
    pub fn iter_session(&self, session: u32) -> impl Iterator<Item = &T> {
        self.storage.range((session, 0)..=(session, BufferId::MAX)).map(|(_, storage)| storage)
    }

    /// Frees the storage of `session`.
    pub fn release_session(&mut self, session: u32) {
        self.storage.retain(|&(owner, _), _| owner != session);
    }
}
