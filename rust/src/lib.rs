//! Inference kernels for LLM runtimes: a safe layer over nibkern's C API, which is whole in [`sys`].
//!
//! A [`View`] or [`ViewMut`] borrows a slice or a [`Tensor`], and the ops are methods of an
//! [`Exec`]. Each op's contract, with its shapes and formats, is in its C header.
//!
//! ```
//! use nibkern::{Device, Dtype, Exec, Layout, View, ViewMut};
//!
//! let mut halves = [0u16; 2];
//! let out = ViewMut::with_layout(&mut halves, Layout::new(Dtype::F16, &[2]))?;
//! Exec::new(Device::Cpu).cast(out, View::new(&[1f32, -2.0], &[2])?, Default::default())?;
//! assert_eq!(halves, [0x3C00, 0xC000]);
//! # Ok::<(), nibkern::Error>(())
//! ```
#![warn(clippy::undocumented_unsafe_blocks)]

mod device;
mod dtype;
mod error;
mod exec;
mod layout;
mod ops;
mod quantized;
pub mod sys;
mod tensor;
mod view;
mod weight;

pub use device::Device;
pub use dtype::{Dtype, Element};
pub use error::{check, Error, Result, Status};
pub use exec::Exec;
pub use layout::Layout;
pub use ops::*;
pub use quantized::Quantized;
pub use tensor::Tensor;
pub use view::{Strided, View, ViewMut};
pub use weight::Weight;
