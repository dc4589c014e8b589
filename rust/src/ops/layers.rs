use super::flag;
use crate::view::or_null;
use crate::{sys, Activation, Exec, Result, View, ViewMut, Weight};
use std::ptr;

/// A norm's residual.
#[derive(Debug, Default)]
pub enum NormResidual<'a> {
    /// There is none.
    #[default]
    None,
    /// It is added to `x`.
    Add(View<'a>),
    /// It is added to `x`, and replaced by the sum.
    Update(ViewMut<'a>),
    /// It is added to the norm's result.
    AddAfter(View<'a>),
}

/// The options of [`Exec::rms_norm`].
#[derive(Debug, Default)]
pub struct NormOptions<'a> {
    /// Shaped as `x`.
    pub residual: NormResidual<'a>,
    /// Added after the weight.
    pub bias: Option<View<'a>>,
    /// Multiplies the result; 0 for none.
    pub scale: f32,
    /// Multiplies by 1 + weight.
    pub weight_plus_one: bool,
    /// Makes it a layer norm.
    pub subtract_mean: bool,
}

impl Exec<'_> {
    /// `nbk_embed`: `out[i] = table[ids[i]] * scale`, where a scale of 0 is none.
    pub fn embed(&mut self, out: ViewMut, table: &Weight, ids: View, scale: f32) -> Result {
        let options = sys::nbk_embed_options { scale, ..Default::default() };
        self.run(&out, |exec| unsafe {
            sys::nbk_embed(exec, out.as_raw(), table.as_raw(), ids.as_raw(), &options)
        })
    }

    /// `nbk_rms_norm`: `out = x * weight / sqrt(mean(x^2) + epsilon)` along the last axis.
    pub fn rms_norm(
        &mut self,
        out: ViewMut,
        x: View,
        weight: Option<View>,
        epsilon: f32,
        options: NormOptions,
    ) -> Result {
        let (residual, sum): (*const _, *const _) = match &options.residual {
            NormResidual::None => (ptr::null(), ptr::null()),
            NormResidual::Add(view) | NormResidual::AddAfter(view) => (view.as_raw(), ptr::null()),
            NormResidual::Update(view) => (view.as_raw(), view.as_raw()),
        };
        let adds_after = matches!(options.residual, NormResidual::AddAfter(_));
        let raw = sys::nbk_rms_norm_options {
            flags: flag(options.weight_plus_one, sys::NBK_NORM_WEIGHT_PLUS_ONE)
                | flag(options.subtract_mean, sys::NBK_NORM_SUBTRACT_MEAN)
                | flag(adds_after, sys::NBK_NORM_BEFORE_RESIDUAL),
            residual,
            sum,
            bias: or_null(&options.bias),
            scale: options.scale,
            ..Default::default()
        };
        self.run(&out, |exec| unsafe {
            sys::nbk_rms_norm(exec, out.as_raw(), x.as_raw(), or_null(&weight), epsilon, &raw)
        })
    }

    /// `nbk_gate`: `out = activation(gate) * up`, where a limit of 0 is the activation's own.
    pub fn gate(
        &mut self,
        out: ViewMut,
        gate: View,
        up: View,
        activation: Activation,
        limit: f32,
    ) -> Result {
        let options = sys::nbk_gate_options { limit, ..Default::default() };
        self.run(&out, |exec| unsafe {
            sys::nbk_gate(
                exec,
                out.as_raw(),
                gate.as_raw(),
                up.as_raw(),
                activation as i32,
                &options,
            )
        })
    }
}
