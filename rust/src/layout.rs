use crate::error::narrow;
use crate::{check, sys, Device, Dtype, Error, Result};
use std::{ffi::c_void, ptr};

/// How a tensor lies in memory: element (i, j...) is number `offset + i * strides[0] + j *
/// strides[1]...`, counted in elements of `dtype`. Sub-byte ones are packed low bits first.
#[derive(Clone, Copy, Debug)]
pub struct Layout<'a> {
    /// It need not be the type of the slice: f16 may lie in `u16`s, and i4 in `u8`s.
    pub dtype: Dtype,
    /// At most 8 axes.
    pub shape: &'a [usize],
    /// They may be zero or negative. `None` is row-major with no gaps.
    pub strides: Option<&'a [i64]>,
    /// Of the first element.
    pub offset: usize,
}

pub(crate) fn extents(shape: &[usize]) -> Result<Vec<i64>> {
    shape.iter().map(|&extent| narrow("an extent", extent)).collect()
}

impl<'a> Layout<'a> {
    /// A contiguous layout.
    pub fn new(dtype: Dtype, shape: &'a [usize]) -> Self {
        Self { dtype, shape, strides: None, offset: 0 }
    }

    /// The same with these strides.
    pub fn strides(self, strides: &'a [i64]) -> Self {
        Self { strides: Some(strides), ..self }
    }

    /// The same with this offset.
    pub fn offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// The view at `data`, if all of its elements are within `bytes` of there.
    pub(crate) fn place(
        self,
        data: *const c_void,
        bytes: usize,
        device: Device,
    ) -> Result<sys::nbk_view> {
        let Self { dtype, shape, strides, offset } = self;
        if let Some(strides) = strides.filter(|strides| strides.len() != shape.len()) {
            return Err(Error::invalid(format!(
                "shape {shape:?} does not match strides {strides:?}"
            )));
        }
        let (rank, extents) = (narrow("the rank", shape.len())?, extents(shape)?);
        let strides = strides.map_or(ptr::null(), <[_]>::as_ptr);
        let mut view = sys::nbk_view::default();
        // SAFETY: both lists have `rank` entries, and `data` is not read.
        check(unsafe {
            let device = device.to_raw();
            sys::nbk_view_init(&mut view, data, dtype.0, device, rank, extents.as_ptr(), strides)
        })?;
        if shape.contains(&0) {
            return Ok(view);
        }
        // The library has held the count and the reach to 2^56, so nothing here overflows.
        let strides = &view.strides[..shape.len()];
        let reaches = shape.iter().zip(strides).map(|(&n, &step)| (n as i128 - 1) * step as i128);
        let first = offset as i128 + reaches.clone().map(|reach| reach.min(0)).sum::<i128>();
        let last = offset as i128 + reaches.map(|reach| reach.max(0)).sum::<i128>();
        let count = bytes as i128 * 8 / dtype.bits() as i128;
        if first < 0 || last >= count {
            return Err(Error::invalid(format!(
                "shape {shape:?} with strides {strides:?} reaches elements {first} to {last}, \
                 but the memory holds {count} of {dtype:?}"
            )));
        }
        view.offset = narrow("the offset", offset)?;
        Ok(view)
    }
}
