//! The C API, as the headers declare and document it.
//!
//! A struct's `Default` is all zeros, but for `struct_size`, which it sets. The functions of
//! `<nibkern/io/...>` and `<nibkern/comm/...>` link with the features `io` and `comm`.
#![allow(missing_docs, non_camel_case_types)]

macro_rules! zeroed_default {
    ($name:ident) => {
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the fields are numbers, raw pointers and optional functions.
                unsafe { std::mem::zeroed() }
            }
        }
    };
}

macro_rules! sized_default {
    ($name:ident) => {
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: as for `zeroed_default`.
                let zeroed = unsafe { std::mem::zeroed() };
                Self { struct_size: size_of::<Self>() as u32, ..zeroed }
            }
        }
    };
}

mod generated;
pub use generated::*;
