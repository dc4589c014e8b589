use crate::error::narrow;
use crate::view::or_absent;
use crate::{sys, Result, Strided};

/// A quantized matrix, as in `<nibkern/tensor/quantized.h>`. `V` is a view, mutable or not.
#[derive(Clone, Copy, Debug)]
pub struct Quantized<V> {
    /// [N, K], of 8 bits or fewer.
    pub codes: V,
    /// How many rows and columns share a scale; 0 is the whole axis.
    pub group: [usize; 2],
    /// One for each group.
    pub scales: Option<V>,
    /// Subtracted before the scale.
    pub zero_points: Option<V>,
    /// Added after the scale.
    pub offsets: Option<V>,
    /// One element, which multiplies the scales.
    pub tensor_scale: Option<V>,
    /// The tensor scale divides them instead.
    pub divides: bool,
    /// For act-order: the group of each column.
    pub group_index: Option<V>,
    /// The level of each code, as for NF4.
    pub table: Option<V>,
}

impl<R> Quantized<Strided<R>> {
    /// Codes with no other part.
    pub fn new(codes: Strided<R>) -> Self {
        Self {
            codes,
            group: [0, 0],
            scales: None,
            zero_points: None,
            offsets: None,
            tensor_scale: None,
            divides: false,
            group_index: None,
            table: None,
        }
    }

    /// Codes with a scale for each group.
    pub fn scaled(codes: Strided<R>, scales: Strided<R>, group: [usize; 2]) -> Self {
        Self { scales: Some(scales), group, ..Self::new(codes) }
    }

    /// For raw calls.
    pub fn to_raw(&self) -> Result<sys::nbk_quantized> {
        let mut raw = sys::nbk_quantized {
            flags: if self.divides { sys::NBK_QUANTIZED_DIVIDES } else { 0 },
            codes: *self.codes.as_raw(),
            scales: or_absent(&self.scales),
            zero_points: or_absent(&self.zero_points),
            offsets: or_absent(&self.offsets),
            tensor_scale: or_absent(&self.tensor_scale),
            group_index: or_absent(&self.group_index),
            table: or_absent(&self.table),
            ..Default::default()
        };
        raw.group[0] = narrow("group[0]", self.group[0])?;
        raw.group[1] = narrow("group[1]", self.group[1])?;
        Ok(raw)
    }
}
