use super::flag;
use crate::error::{narrow, query_bytes};
use crate::view::or_null;
use crate::{sys, Exec, Result, View, ViewMut, Weight};
use std::ptr;

/// The activations of `<nibkern/kernels/common/activation.h>`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
#[allow(missing_docs)]
pub enum Activation {
    #[default]
    None = sys::NBK_ACTIVATION_NONE,
    Silu = sys::NBK_ACTIVATION_SILU,
    Gelu = sys::NBK_ACTIVATION_GELU,
    GeluTanh = sys::NBK_ACTIVATION_GELU_TANH,
    Relu2 = sys::NBK_ACTIVATION_RELU2,
    SwigluOai = sys::NBK_ACTIVATION_SWIGLU_OAI,
    Sigmoid = sys::NBK_ACTIVATION_SIGMOID,
    SoftCap = sys::NBK_ACTIVATION_SOFT_CAP,
}

/// What a matmul adds to its result.
#[derive(Clone, Copy, Debug, Default)]
pub enum Residual<'a> {
    /// Nothing.
    #[default]
    None,
    /// What `out` held.
    Out,
    /// Another tensor, shaped as `out`.
    Add(View<'a>),
}

/// The options of [`Exec::matmul`].
#[derive(Clone, Copy, Debug, Default)]
pub struct MatmulOptions<'a> {
    /// Added before the activation.
    pub bias: Option<View<'a>>,
    /// Added last.
    pub residual: Residual<'a>,
    /// The second matrix of a gated pair.
    pub up: Option<&'a Weight<'a>>,
    /// Its bias.
    pub up_bias: Option<View<'a>>,
    /// The weight of an RMS norm of `x`.
    pub norm: Option<View<'a>>,
    /// That norm's epsilon.
    pub epsilon: f32,
    /// Of the first matrix's result.
    pub activation: Activation,
    /// The activation's limit; 0 for its own.
    pub limit: f32,
    /// The promise of `NBK_MATMUL_CONSTANT_WEIGHTS`.
    pub constant_weights: bool,
}

impl MatmulOptions<'_> {
    fn as_raw(&self, out: *const sys::nbk_view) -> sys::nbk_matmul_options {
        sys::nbk_matmul_options {
            flags: flag(self.constant_weights, sys::NBK_MATMUL_CONSTANT_WEIGHTS),
            bias: or_null(&self.bias),
            residual: match &self.residual {
                Residual::None => ptr::null(),
                Residual::Out => out,
                Residual::Add(view) => view.as_raw(),
            },
            up: self.up.map_or(ptr::null(), |up| up.as_raw()),
            up_bias: or_null(&self.up_bias),
            norm: or_null(&self.norm),
            epsilon: self.epsilon,
            activation: self.activation as i32,
            limit: self.limit,
            ..Default::default()
        }
    }
}

impl Exec<'_> {
    /// `nbk_matmul`: `out = activation(x * weight^T + bias) * (x * up^T + up_bias) + residual`.
    pub fn matmul(
        &mut self,
        out: ViewMut,
        x: View,
        weight: &Weight,
        options: MatmulOptions,
    ) -> Result {
        let raw = options.as_raw(out.as_raw());
        self.run(&out, |exec| unsafe {
            sys::nbk_matmul(exec, out.as_raw(), x.as_raw(), weight.as_raw(), &raw)
        })
    }
}

/// The bytes of workspace for [`Exec::matmul`] with up to `rows` rows of `x`.
pub fn matmul_workspace(rows: usize, weight: &Weight, options: MatmulOptions) -> Result<usize> {
    let (rows, raw) = (narrow("rows", rows)?, options.as_raw(ptr::null()));
    query_bytes(|bytes| unsafe { sys::nbk_matmul_workspace(bytes, rows, weight.as_raw(), &raw) })
}
