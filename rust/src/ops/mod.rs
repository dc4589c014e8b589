//! The ops, as methods of `Exec`.
//!
//! All their raw calls are sound for the same reasons. Each pointer is to a local or an argument,
//! which the library reads during the call only. It touches no memory outside the views, which are
//! in bounds, and writes only those that came as a `ViewMut`. `Exec::run` covers work on a GPU.
#![allow(clippy::undocumented_unsafe_blocks)]

mod attention;
mod cache;
mod convert;
mod layers;
mod matmul;
mod sampling;

pub use attention::*;
pub use cache::*;
pub use convert::*;
pub use layers::*;
pub use matmul::*;
pub use sampling::*;

fn flag(is_set: bool, bit: u32) -> u32 {
    u32::from(is_set) * bit
}
