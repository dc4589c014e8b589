use crate::error::narrow;
use crate::layout::extents;
use crate::{check, sys, Device, Dtype, Element, Error, Layout, Result};
use std::{ffi::c_void, marker::PhantomData, ops::Range, ptr};

/// What [`View`] and [`ViewMut`] share. `R` is the kind of reference that it stands for.
#[derive(Clone, Copy, Debug)]
pub struct Strided<R> {
    raw: sys::nbk_view,
    borrow: PhantomData<R>,
}

/// A tensor that ops may read, borrowed as by `&'a`. It cannot outlive its memory:
///
/// ```compile_fail,E0505
/// let data = vec![0f32; 4];
/// let view = nibkern::View::new(&data, &[4]).unwrap();
/// drop(data);
/// view.shape();
/// ```
pub type View<'a> = Strided<&'a [u8]>;

/// A tensor that ops may write, borrowed as by `&'a mut`. It has no alias:
///
/// ```compile_fail,E0505
/// let mut data = [0f32; 4];
/// let out = nibkern::ViewMut::new(&mut data, &[4]).unwrap();
/// let input = out.view();
/// nibkern::Exec::new(nibkern::Device::Cpu).copy(out, input);
/// ```
pub type ViewMut<'a> = Strided<&'a mut [u8]>;

// SAFETY: it gives no more access than `R` does.
unsafe impl<R: Send> Send for Strided<R> {}
// SAFETY: likewise.
unsafe impl<R: Sync> Sync for Strided<R> {}

impl<'a> View<'a> {
    /// A contiguous view of a whole slice.
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::with_layout(data, Layout::new(T::DTYPE, shape))?.of_count(data.len())
    }

    /// Any view of a slice. One that reaches outside it is refused.
    pub fn with_layout<T: Element>(data: &'a [T], layout: Layout) -> Result<Self> {
        // SAFETY: the slice is borrowed for 'a.
        unsafe {
            Self::from_raw_parts(data.as_ptr().cast(), size_of_val(data), Device::Cpu, layout)
        }
    }
}

impl<'a> ViewMut<'a> {
    /// A contiguous view of a whole slice.
    pub fn new<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        let count = data.len();
        Self::with_layout(data, Layout::new(T::DTYPE, shape))?.of_count(count)
    }

    /// Any view of a slice. One that reaches outside it is refused.
    pub fn with_layout<T: Element>(data: &'a mut [T], layout: Layout) -> Result<Self> {
        let bytes = size_of_val(data);
        // SAFETY: the slice is borrowed mutably for 'a, and may hold any bits.
        unsafe { Self::from_raw_parts(data.as_mut_ptr().cast(), bytes, Device::Cpu, layout) }
    }

    /// Lends it for reading.
    pub fn view(&self) -> View<'_> {
        Strided { raw: self.raw, borrow: PhantomData }
    }

    /// Lends it for writing, so that it can be used again after an op.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        Strided { raw: self.raw, borrow: PhantomData }
    }
}

impl<R> Strided<R> {
    /// A view of the engine's own memory. One that reaches outside `bytes` is refused.
    ///
    /// # Safety
    ///
    /// `data` points to `bytes` on `device`, and the rules of [`from_raw`](Self::from_raw) hold.
    pub unsafe fn from_raw_parts(
        data: *const c_void,
        bytes: usize,
        device: Device,
        layout: Layout,
    ) -> Result<Self> {
        Ok(Self { raw: layout.place(data, bytes, device)?, borrow: PhantomData })
    }

    /// Takes a view from a raw call.
    ///
    /// # Safety
    ///
    /// The view is valid, and its elements are initialised and stay allocated for the lifetime.
    /// Meanwhile nothing writes those of a [`View`]. Those of a [`ViewMut`] are writable, may hold
    /// any bits, and nothing else reads or writes the bytes that they are in. Views that interleave,
    /// as K and V of one cache may, are used by one thread at a time if either is mutable.
    pub unsafe fn from_raw(raw: sys::nbk_view) -> Self {
        Self { raw, borrow: PhantomData }
    }

    /// For raw calls. Only that of a [`ViewMut`] may be an output.
    pub fn as_raw(&self) -> &sys::nbk_view {
        &self.raw
    }

    /// The format of its elements.
    pub fn dtype(&self) -> Dtype {
        Dtype(self.raw.dtype)
    }

    /// Where its memory is.
    pub fn device(&self) -> Device {
        Device::from_raw(self.raw.device)
    }

    /// The extent of each axis.
    pub fn shape(&self) -> Vec<usize> {
        self.raw.shape[..self.raw.rank as usize].iter().map(|&extent| extent as usize).collect()
    }

    /// The stride of each axis, in elements.
    pub fn strides(&self) -> &[i64] {
        &self.raw.strides[..self.raw.rank as usize]
    }

    /// How many elements it has.
    pub fn count(&self) -> usize {
        // SAFETY: the view is valid.
        unsafe { sys::nbk_view_count(&self.raw) as usize }
    }

    /// Whether it is row-major with no gaps.
    pub fn is_contiguous(&self) -> bool {
        // SAFETY: the view is valid.
        unsafe { sys::nbk_view_is_contiguous(&self.raw) }
    }

    /// Keeps a range of one axis.
    pub fn slice(self, axis: usize, range: Range<usize>) -> Result<Self> {
        let axis = narrow("axis", axis)?;
        let (start, end): (i64, i64) = (narrow("start", range.start)?, narrow("end", range.end)?);
        // SAFETY: it checks the axis and the range.
        self.rearrange(|out, raw| unsafe {
            sys::nbk_view_slice(out, raw, axis, start, end - start, 1)
        })
    }

    /// The same elements in the same order. It fails if that would need a copy.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let (rank, shape) = (narrow("the rank", shape.len())?, extents(shape)?);
        // SAFETY: the list has `rank` entries.
        self.rearrange(|out, raw| unsafe { sys::nbk_view_reshape(out, raw, rank, shape.as_ptr()) })
    }

    /// Axis `i` of the result is axis `axes[i]` of this.
    pub fn permute(self, axes: &[usize]) -> Result<Self> {
        let rank = self.raw.rank;
        if axes.len() != rank as usize {
            return Err(Error::invalid(format!("axes are {axes:?}, but the view has rank {rank}")));
        }
        let axes: Vec<i32> =
            axes.iter().map(|&axis| narrow("axis", axis)).collect::<Result<_>>()?;
        // SAFETY: the list has an entry for each axis.
        self.rearrange(|out, raw| unsafe { sys::nbk_view_permute(out, raw, axes.as_ptr()) })
    }

    /// `call` makes a view of no other elements than these.
    fn rearrange(
        self,
        call: impl FnOnce(&mut sys::nbk_view, &sys::nbk_view) -> sys::nbk_status,
    ) -> Result<Self> {
        let mut raw = sys::nbk_view::default();
        check(call(&mut raw, &self.raw))?;
        Ok(Self { raw, ..self })
    }

    fn of_count(self, count: usize) -> Result<Self> {
        if self.count() == count {
            return Ok(self);
        }
        let shape = self.shape();
        Err(Error::invalid(format!("shape {shape:?} does not hold the slice's {count} elements")))
    }
}

/// An optional view as an option's pointer.
pub(crate) fn or_null<R>(view: &Option<Strided<R>>) -> *const sys::nbk_view {
    view.as_ref().map_or(ptr::null(), |view| view.as_raw())
}

/// An optional view as a struct's field.
pub(crate) fn or_absent<R>(view: &Option<Strided<R>>) -> sys::nbk_view {
    view.as_ref().map(|view| view.raw).unwrap_or_default()
}
