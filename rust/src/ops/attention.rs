use super::flag;
use crate::error::{narrow, query_bytes};
use crate::view::{or_absent, or_null};
use crate::{sys, AppendOptions, Cache, Exec, Result, View, ViewMut};
use std::ptr;

/// The pages of each request, as in `<nibkern/kernels/common/cache.h>`.
#[derive(Clone, Copy, Debug)]
pub struct PageTable<'a> {
    /// [batch, max pages], or with `indptr` all requests' pages in a row.
    pub pages: View<'a>,
    /// Each request's tokens, the new ones included; or with `indptr`, those in its last page.
    pub lengths: View<'a>,
    /// [batch + 1], for a table in CSR form.
    pub indptr: Option<View<'a>>,
}

impl PageTable<'_> {
    /// For raw calls.
    pub fn to_raw(&self) -> sys::nbk_page_table {
        sys::nbk_page_table {
            pages: *self.pages.as_raw(),
            lengths: *self.lengths.as_raw(),
            indptr: or_absent(&self.indptr),
            ..Default::default()
        }
    }
}

/// The options of [`Exec::attention`]. A number that is 0 is absent.
#[derive(Debug, Default)]
pub struct AttentionOptions<'a> {
    /// [batch + 1]: where each request's tokens start in `q`. Without it, all have equally many.
    pub query_starts: Option<View<'a>>,
    /// One for each query head.
    pub sinks: Option<View<'a>>,
    /// Likewise, for ALiBi.
    pub slopes: Option<View<'a>>,
    /// [tokens, words]: a bit for each new token that a query sees.
    pub mask: Option<View<'a>>,
    /// `out` is multiplied by its sigmoid.
    pub gate: Option<View<'a>>,
    /// An output: [tokens, query heads] of f32.
    pub lse: Option<ViewMut<'a>>,
    /// The most tokens that a query sees, its own included.
    pub window: usize,
    /// The longest request. It saves workspace.
    pub max_length: usize,
    /// By default 1 / sqrt(K's head size).
    pub scale: f32,
    /// Of the scores.
    pub soft_cap: f32,
    /// `lse` is in base 2.
    pub lse_base_2: bool,
    /// Every query sees all of its request's tokens.
    pub not_causal: bool,
    /// The promise of `NBK_ATTENTION_CONSTANT_TABLE`.
    pub constant_table: bool,
    /// The promise of `NBK_ATTENTION_CONSTANT_CACHE`, for [`Exec::append_attention`].
    pub constant_cache: bool,
}

impl AttentionOptions<'_> {
    fn as_raw(&self) -> Result<sys::nbk_attention_options> {
        Ok(sys::nbk_attention_options {
            flags: flag(self.lse_base_2, sys::NBK_ATTENTION_LSE_BASE_2)
                | flag(self.not_causal, sys::NBK_ATTENTION_NOT_CAUSAL)
                | flag(self.constant_table, sys::NBK_ATTENTION_CONSTANT_TABLE)
                | flag(self.constant_cache, sys::NBK_ATTENTION_CONSTANT_CACHE),
            query_starts: or_null(&self.query_starts),
            sinks: or_null(&self.sinks),
            slopes: or_null(&self.slopes),
            mask: or_null(&self.mask),
            gate: or_null(&self.gate),
            lse: or_null(&self.lse),
            window: narrow("window", self.window)?,
            max_length: narrow("max_length", self.max_length)?,
            scale: self.scale,
            soft_cap: self.soft_cap,
            ..Default::default()
        })
    }
}

impl Exec<'_> {
    /// `nbk_attention`, of `q`, [tokens, query heads, head size], to a cache that holds its tokens.
    pub fn attention(
        &mut self,
        out: ViewMut,
        q: View,
        k_cache: &Cache<View>,
        v_cache: &Cache<View>,
        table: &PageTable,
        options: AttentionOptions,
    ) -> Result {
        let (k, v, table) = (k_cache.to_raw()?, v_cache.to_raw()?, table.to_raw());
        let raw = options.as_raw()?;
        self.run(&out, |exec| unsafe {
            sys::nbk_attention(exec, out.as_raw(), q.as_raw(), &k, &v, &table, &raw)
        })
    }

    /// `nbk_append_attention`: [`Exec::cache_append`] and then [`Exec::attention`], with their bits.
    /// A `q` of `None` stands for the queries that the append rotates.
    #[allow(clippy::too_many_arguments)]
    pub fn append_attention(
        &mut self,
        out: ViewMut,
        k_cache: &mut Cache<ViewMut>,
        v_cache: &mut Cache<ViewMut>,
        k: View,
        v: View,
        slots: View,
        q: Option<View>,
        table: &PageTable,
        append: AppendOptions,
        attention: AttentionOptions,
    ) -> Result {
        let (raw_k, raw_v, table) = (k_cache.to_raw()?, v_cache.to_raw()?, table.to_raw());
        let rope = append.raw_rope()?;
        let (raw_append, raw_attention) = (append.as_raw(&rope), attention.as_raw()?);
        let rotated = rope.as_ref().map(|rope| &rope.q_out);
        let q = q.as_ref().map(View::as_raw).or(rotated).map_or(ptr::null(), ptr::from_ref);
        self.run(&out, |exec| unsafe {
            sys::nbk_append_attention(
                exec,
                out.as_raw(),
                &raw_k,
                &raw_v,
                k.as_raw(),
                v.as_raw(),
                slots.as_raw(),
                q,
                &table,
                &raw_append,
                &raw_attention,
            )
        })
    }
}

/// The bytes of workspace that give [`Exec::attention`] its full speed, here and in smaller calls.
pub fn attention_workspace(
    q: View,
    k_cache: &Cache<View>,
    v_cache: &Cache<View>,
    table: &PageTable,
    options: &AttentionOptions,
) -> Result<usize> {
    let (k, v, table) = (k_cache.to_raw()?, v_cache.to_raw()?, table.to_raw());
    let raw = options.as_raw()?;
    query_bytes(|bytes| unsafe {
        sys::nbk_attention_workspace(bytes, q.as_raw(), &k, &v, &table, &raw)
    })
}
