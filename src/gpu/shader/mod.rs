//! Generates WGSL. A kernel is a template that calls load and store functions generated for each operand's layout.
//!
//! Sizes are fields of the uniform `params`, so a shader depends on the layout of a step but not on its size. Offsets
//! count elements and use wrapping `u32` arithmetic, which also handles negative strides.

mod access;
mod builder;
mod layout;
mod library;
mod program;
mod scalar;
mod target;
mod variant;

pub(crate) use builder::wgsl;
pub use builder::{ReductionGroups, ShaderBuilder, join_components};
pub use layout::{is_multiple, merge_axes, reinterpret_as_integer};
pub use library::{Library, link_library};
pub use scalar::{ScalarType, format_operation};
pub use target::Target;
pub use variant::{MEMORY_ACCESS_COST, SCRATCH_BUFFER, ShaderInterface, ShaderVariant, TILING_COUNT, Workload};
