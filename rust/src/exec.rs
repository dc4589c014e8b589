use crate::{check, sys, Device, Dtype, Error, Result, ViewMut};
use std::{ffi::c_void, marker::PhantomData};

/// Runs ops on one device, which their outputs must be on. It borrows a workspace and a status word
/// for `'a`.
#[derive(Debug)]
pub struct Exec<'a> {
    raw: sys::nbk_exec,
    device: Device,
    waits: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Exec<'a> {
    /// Ops have ended when they return. On a GPU they use the default stream, and wait for it.
    /// [`Device::Pinned`] means the CPU.
    pub fn new(device: Device) -> Self {
        let device = if device == Device::Pinned { Device::Cpu } else { device };
        Self { raw: Default::default(), device, waits: true, borrow: PhantomData }
    }

    /// Ops are queued on a stream, and return at once. They can be captured in a CUDA graph.
    ///
    /// # Safety
    ///
    /// `stream` is null or a `cudaStream_t` of that GPU, and outlives this.
    ///
    /// An op's borrows end when it returns, but its work does not. Until that has ended, in every
    /// replay of a graph too, all memory that it was given stays allocated, and only work that is
    /// ordered with it writes that memory or reads its outputs. This includes weights, the
    /// workspace and the status word. The promises of the `constant_*` options are kept.
    pub unsafe fn on_stream(gpu: i32, stream: *mut c_void) -> Self {
        let raw = sys::nbk_exec { stream, ..Default::default() };
        Self { raw, device: Device::Cuda(gpu), waits: false, borrow: PhantomData }
    }

    /// Lets each launch overlap the end of the kernel before it (PDL). It changes no result.
    pub fn set_overlap(&mut self, overlap: bool) {
        self.raw.flags = if overlap { sys::NBK_EXEC_OVERLAP } else { 0 };
    }

    /// Gives ops a workspace: contiguous u8, on this device.
    pub fn with_workspace(mut self, workspace: ViewMut<'a>) -> Result<Self> {
        self.raw.workspace = self.address_of("the workspace", &workspace, Dtype::U8)?;
        self.raw.workspace_bytes = workspace.count() as u64;
        Ok(self)
    }

    /// Has ops report faults as `NBK_FAULT_*` bits in one u32 on this device, and not as errors.
    pub fn with_status_word(mut self, word: ViewMut<'a>) -> Result<Self> {
        self.raw.device_status = self.address_of("the status word", &word, Dtype::U32)?.cast();
        if word.count() != 1 || !self.raw.device_status.is_aligned() {
            return Err(Error::invalid("the status word must be one aligned u32".into()));
        }
        Ok(self)
    }

    /// Where its ops run.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Waits for the stream, and reports its failure or a fault.
    pub fn synchronize(&self) -> Result {
        // SAFETY: the stream is null, or the caller of `on_stream` vouches for it.
        check(unsafe { sys::nbk_synchronize(self.device.to_raw(), self.raw.stream) })
    }

    /// Makes a raw call whose views are on this device, and waits if the other ops would.
    pub fn call(&mut self, op: impl FnOnce(&sys::nbk_exec) -> sys::nbk_status) -> Result {
        let result = check(op(&self.raw));
        // A call that failed may have queued a part of its work.
        let waited = if self.waits { self.synchronize() } else { Ok(()) };
        result.and(waited)
    }

    /// The library runs an op where its views are, and refuses a mix of devices. So an output that
    /// is on this device, and not pinned, shows that the op runs where `call` waits.
    pub(crate) fn run(
        &mut self,
        out: &ViewMut,
        op: impl FnOnce(&sys::nbk_exec) -> sys::nbk_status,
    ) -> Result {
        self.require_here("the output", out.device())?;
        self.call(op)
    }

    pub(crate) fn require_here(&self, name: &str, device: Device) -> Result {
        if device == self.device {
            return Ok(());
        }
        Err(Error::invalid(format!("{name} is on {device:?}, and the Exec on {:?}", self.device)))
    }

    fn address_of(&self, name: &str, view: &ViewMut, dtype: Dtype) -> Result<*mut c_void> {
        self.require_here(name, view.device())?;
        if view.dtype() != dtype || !view.is_contiguous() {
            return Err(Error::invalid(format!("{name} must be contiguous {dtype:?}")));
        }
        let raw = view.as_raw();
        Ok(raw.data.wrapping_byte_offset(raw.offset as isize * (dtype.bits() / 8) as isize))
    }
}
