use super::flag;
use crate::error::narrow;
use crate::view::{or_absent, or_null};
use crate::{sys, Exec, Result, Strided, View, ViewMut};
use std::ptr;

/// K or V of a paged cache, as in `<nibkern/kernels/common/cache.h>`. `V` is a view, mutable or not.
#[derive(Clone, Copy, Debug)]
pub struct Cache<V> {
    /// [pages, page size, heads, head size]
    pub data: V,
    /// For quantized data: per tensor, per head or per token.
    pub scales: Option<V>,
    /// For integer data with per-token scales.
    pub zero_points: Option<V>,
    /// How many elements of a head share a per-token scale; 0 for all.
    pub group: usize,
    /// The elements of a head that are not quantized, as in MLA's fp8 row.
    pub tail: Option<V>,
    /// K is stored times a Hadamard matrix.
    pub hadamard: bool,
}

impl<R> Cache<Strided<R>> {
    /// A cache of f16 or bf16.
    pub fn new(data: Strided<R>) -> Self {
        Self { data, scales: None, zero_points: None, group: 0, tail: None, hadamard: false }
    }

    /// For raw calls.
    pub fn to_raw(&self) -> Result<sys::nbk_cache> {
        Ok(sys::nbk_cache {
            flags: flag(self.hadamard, sys::NBK_CACHE_HADAMARD),
            group: narrow("group", self.group)?,
            data: *self.data.as_raw(),
            scales: or_absent(&self.scales),
            zero_points: or_absent(&self.zero_points),
            tail: or_absent(&self.tail),
            ..Default::default()
        })
    }
}

impl Cache<ViewMut<'_>> {
    /// Lends it to [`Exec::attention`].
    pub fn view(&self) -> Cache<View<'_>> {
        Cache {
            data: self.data.view(),
            scales: self.scales.as_ref().map(ViewMut::view),
            zero_points: self.zero_points.as_ref().map(ViewMut::view),
            group: self.group,
            tail: self.tail.as_ref().map(ViewMut::view),
            hadamard: self.hadamard,
        }
    }
}

/// The queries that an append rotates: [tokens, query heads, head size].
#[derive(Debug)]
pub enum Queries<'a> {
    /// Only K is rotated.
    None,
    /// They are rotated where they are.
    InPlace(ViewMut<'a>),
    /// They are rotated into another tensor, as when `q` is a slice of a fused QKV.
    #[allow(missing_docs)]
    Into { out: ViewMut<'a>, q: View<'a> },
}

/// A rotary embedding.
#[derive(Debug)]
pub struct Rope<'a> {
    /// Each token's row of the tables.
    pub positions: View<'a>,
    /// [table positions, rotary size / 2]
    pub cos: View<'a>,
    /// Likewise.
    pub sin: View<'a>,
    /// What is rotated besides K.
    pub queries: Queries<'a>,
    /// Pairs are neighbours (GPT-J), and not half the rotary size apart (Llama).
    pub interleaved: bool,
    /// The first element of a head that is rotated.
    pub offset: usize,
}

impl<'a> Rope<'a> {
    /// Llama's rotation.
    pub fn new(positions: View<'a>, cos: View<'a>, sin: View<'a>, queries: Queries<'a>) -> Self {
        Self { positions, cos, sin, queries, interleaved: false, offset: 0 }
    }

    /// For raw calls.
    pub fn to_raw(&self) -> Result<sys::nbk_rope> {
        let (q_out, q) = match &self.queries {
            Queries::None => Default::default(),
            Queries::InPlace(q) => (*q.as_raw(), *q.as_raw()),
            Queries::Into { out, q } => (*out.as_raw(), *q.as_raw()),
        };
        Ok(sys::nbk_rope {
            flags: flag(self.interleaved, sys::NBK_ROPE_INTERLEAVED),
            positions: *self.positions.as_raw(),
            cos: *self.cos.as_raw(),
            sin: *self.sin.as_raw(),
            q,
            q_out,
            offset: narrow("offset", self.offset)?,
            ..Default::default()
        })
    }
}

/// The options of [`Exec::cache_append`].
#[derive(Debug, Default)]
pub struct AppendOptions<'a> {
    /// Of K, and of the queries that it names.
    pub rope: Option<Rope<'a>>,
    /// The weight of an RMS norm of each head of Q, before RoPE.
    pub q_norm: Option<View<'a>>,
    /// Likewise for K.
    pub k_norm: Option<View<'a>>,
    /// Each head of V gets an RMS norm with no weight.
    pub v_norm: bool,
    /// The norms' epsilon.
    pub epsilon: f32,
    /// The norms multiply by 1 + weight.
    pub weight_plus_one: bool,
    /// The promise of `NBK_APPEND_CONSTANT_INDICES`.
    pub constant_indices: bool,
}

impl AppendOptions<'_> {
    pub(super) fn raw_rope(&self) -> Result<Option<sys::nbk_rope>> {
        self.rope.as_ref().map(Rope::to_raw).transpose()
    }

    pub(super) fn as_raw(&self, rope: &Option<sys::nbk_rope>) -> sys::nbk_cache_append_options {
        sys::nbk_cache_append_options {
            flags: flag(self.constant_indices, sys::NBK_APPEND_CONSTANT_INDICES)
                | flag(self.weight_plus_one, sys::NBK_APPEND_WEIGHT_PLUS_ONE)
                | flag(self.v_norm, sys::NBK_APPEND_V_NORM),
            rope: rope.as_ref().map_or(ptr::null(), ptr::from_ref),
            q_norm: or_null(&self.q_norm),
            k_norm: or_null(&self.k_norm),
            epsilon: self.epsilon,
            ..Default::default()
        }
    }
}

impl Exec<'_> {
    /// `nbk_cache_append`: stores K and V, each [tokens, heads, head size], at `slots`.
    pub fn cache_append(
        &mut self,
        k_cache: &mut Cache<ViewMut>,
        v_cache: &mut Cache<ViewMut>,
        k: View,
        v: View,
        slots: View,
        options: AppendOptions,
    ) -> Result {
        let (raw_k, raw_v) = (k_cache.to_raw()?, v_cache.to_raw()?);
        let rope = options.raw_rope()?;
        let raw = options.as_raw(&rope);
        self.run(&k_cache.data, |exec| unsafe {
            sys::nbk_cache_append(
                exec,
                &raw_k,
                &raw_v,
                k.as_raw(),
                v.as_raw(),
                slots.as_raw(),
                &raw,
            )
        })
    }
}
