//! One program, so that the library is linked once. The ops run on the CPU, and on GPU 0 if there is
//! one, against values computed here.

mod attention;
mod bounds;
mod convert;
mod layers;
mod matmul;
mod raw;
mod support;
