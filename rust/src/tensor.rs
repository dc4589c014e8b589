use crate::error::narrow;
use crate::layout::extents;
use crate::{check, sys, Device, Dtype, Exec, Layout, Result, View, ViewMut};
use std::ptr;

/// A contiguous tensor that owns its memory, on any device.
#[derive(Debug)]
pub struct Tensor(sys::nbk_tensor);

// SAFETY: any thread may free its memory, and only `&mut self` gives the right to write it.
unsafe impl Send for Tensor {}
// SAFETY: likewise.
unsafe impl Sync for Tensor {}

impl Tensor {
    /// A tensor whose bits are all zero. On a GPU this waits for the default stream.
    pub fn zeros(dtype: Dtype, device: Device, shape: &[usize]) -> Result<Self> {
        let (rank, shape) = (narrow("the rank", shape.len())?, extents(shape)?);
        let mut tensor = Self(Default::default());
        // SAFETY: the list has `rank` entries.
        check(unsafe {
            let (out, device) = (&mut tensor.0, device.to_raw());
            sys::nbk_tensor_create(out, dtype.0, device, rank, shape.as_ptr(), ptr::null())
        })?;
        let view = &tensor.0.view;
        // SAFETY: the view is valid.
        let bytes = unsafe { sys::nbk_view_bytes(view) } as usize;
        if let Device::Cuda(_) = device {
            let all = Layout::new(Dtype::U8, &[bytes]).place(view.data, bytes, device)?;
            // SAFETY: these are the tensor's own bytes, and the call waits.
            Exec::new(device).call(|exec| unsafe { sys::nbk_fill_constant(exec, &all, 0.0) })?;
        } else if bytes > 0 {
            // SAFETY: these are the tensor's own bytes, on the host.
            unsafe { view.data.cast::<u8>().write_bytes(0, bytes) };
        }
        Ok(tensor)
    }

    /// Lends it for reading.
    pub fn view(&self) -> View<'_> {
        // SAFETY: the memory is initialised, and borrowed with `self`.
        unsafe { View::from_raw(self.0.view) }
    }

    /// Lends it for writing.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        // SAFETY: the memory is initialised, and borrowed mutably with `self`.
        unsafe { ViewMut::from_raw(self.0.view) }
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        // SAFETY: it came from nbk_tensor_create, or is zeroed.
        unsafe { sys::nbk_tensor_destroy(&mut self.0) }
    }
}
