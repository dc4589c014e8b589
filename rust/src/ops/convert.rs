use crate::error::query_bytes;
use crate::{sys, Device, Exec, Quantized, Result, View, ViewMut};
use std::ptr;

/// What a value beyond the target's range becomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(i32)]
pub enum Overflow {
    /// Infinity if the format has one, else the largest finite value; NaN for E8M0.
    #[default]
    Default = sys::NBK_OVERFLOW_DEFAULT,
    /// The largest finite value of that sign.
    Saturate = sys::NBK_OVERFLOW_SATURATE,
    /// Infinity if the format has one, else NaN.
    Nonfinite = sys::NBK_OVERFLOW_NONFINITE,
}

/// How a float becomes an integer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(i32)]
#[allow(missing_docs)]
pub enum Rounding {
    #[default]
    NearestEven = sys::NBK_ROUND_NEAREST_EVEN,
    TowardZero = sys::NBK_ROUND_TOWARD_ZERO,
}

/// The options of [`Exec::cast`].
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct CastOptions {
    pub overflow: Overflow,
    pub rounding: Rounding,
}

impl Exec<'_> {
    /// `nbk_cast`: converts any format to any other.
    pub fn cast(&mut self, out: ViewMut, input: View, options: CastOptions) -> Result {
        let options = sys::nbk_cast_options {
            overflow: options.overflow as i32,
            rounding: options.rounding as i32,
            ..Default::default()
        };
        self.run(&out, |exec| unsafe {
            sys::nbk_cast(exec, out.as_raw(), input.as_raw(), &options)
        })
    }

    /// `nbk_copy`: copies between any two devices. It runs on the GPU of `out`, or else on that of
    /// `input`, or else on the CPU, and that must be this `Exec`'s device.
    pub fn copy(&mut self, out: ViewMut, input: View) -> Result {
        let gpu = [out.device(), input.device()].into_iter().find(|d| matches!(d, Device::Cuda(_)));
        self.require_here("the copy", gpu.unwrap_or(Device::Cpu))?;
        self.call(|exec| unsafe { sys::nbk_copy(exec, out.as_raw(), input.as_raw()) })
    }

    /// `nbk_quantize`, by its default rule. The parts that `out` has choose the scheme.
    pub fn quantize(&mut self, out: Quantized<ViewMut>, input: View) -> Result {
        let raw = out.to_raw()?;
        self.run(&out.codes, |exec| unsafe {
            sys::nbk_quantize(exec, &raw, input.as_raw(), ptr::null())
        })
    }
}

/// The bytes of workspace for [`Exec::quantize`].
pub fn quantize_workspace(out: &Quantized<ViewMut>) -> Result<usize> {
    let out = out.to_raw()?;
    query_bytes(|bytes| unsafe { sys::nbk_quantize_workspace(bytes, &out, ptr::null()) })
}
