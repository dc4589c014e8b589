use crate::{check, sys, Result};

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    /// Ordinary host memory.
    Cpu,
    /// The GPU with this CUDA ordinal.
    Cuda(i32),
    /// Page-locked host memory, which the CPU and every GPU can reach.
    Pinned,
}

impl Device {
    /// How many GPUs there are. With none, the error says why.
    pub fn cuda_count() -> Result<i32> {
        let mut count = 0;
        // SAFETY: it writes only `count`.
        check(unsafe { sys::nbk_cuda_count(&mut count) })?;
        Ok(count)
    }

    /// Loads every kernel. Call it before capturing graphs or timing.
    pub fn warm_up(self) -> Result {
        // SAFETY: it takes no pointer, and checks the device.
        check(unsafe { sys::nbk_warm_up(self.to_raw()) })
    }

    /// For raw calls.
    pub fn to_raw(self) -> sys::nbk_device {
        let (kind, index) = match self {
            Self::Cpu => (sys::NBK_DEVICE_CPU, 0),
            Self::Cuda(index) => (sys::NBK_DEVICE_CUDA, index),
            Self::Pinned => (sys::NBK_DEVICE_PINNED, 0),
        };
        sys::nbk_device { kind, index }
    }

    pub(crate) fn from_raw(raw: sys::nbk_device) -> Self {
        match raw.kind {
            sys::NBK_DEVICE_CUDA => Self::Cuda(raw.index),
            sys::NBK_DEVICE_PINNED => Self::Pinned,
            _ => Self::Cpu,
        }
    }
}
