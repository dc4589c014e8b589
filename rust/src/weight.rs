use crate::error::query_bytes;
use crate::{check, sys, Device, Dtype, Exec, Quantized, Result, Tensor, View, ViewMut};
use std::{marker::PhantomData, ptr, sync::Arc};

/// An [N, K] matrix that is ready for [`Exec::matmul`] and [`Exec::embed`]. Threads may share it.
/// Its memory cannot change while it lives:
///
/// ```compile_fail,E0506
/// let mut data = [0f32; 4];
/// let weight = nibkern::Weight::new(nibkern::View::new(&data, &[2, 2]).unwrap()).unwrap();
/// data[0] = 1.0;
/// weight.shape();
/// ```
#[derive(Clone, Debug)]
pub struct Weight<'a> {
    raw: sys::nbk_weight,
    _buffer: Option<Arc<Tensor>>,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Weight<'a> {
    /// An f16, bf16 or f32 matrix, used in place.
    pub fn new(matrix: View<'a>) -> Result<Self> {
        let mut weight = Self::blank();
        // SAFETY: the weight borrows the matrix.
        check(unsafe { sys::nbk_weight_init(&mut weight.raw, matrix.as_raw()) })?;
        Ok(weight)
    }

    /// A quantized matrix, used in place. [`Unsupported`](crate::Status::Unsupported) means that it
    /// must be packed.
    pub fn quantized(matrix: &Quantized<View<'a>>) -> Result<Self> {
        let (mut weight, matrix) = (Self::blank(), matrix.to_raw()?);
        // SAFETY: the weight borrows the matrix's parts.
        check(unsafe { sys::nbk_weight_init_quantized(&mut weight.raw, &matrix) })?;
        Ok(weight)
    }

    /// The bytes of the buffer for [`Exec::pack_into`].
    pub fn packed_size(matrix: &Quantized<View>, device: Device) -> Result<usize> {
        let (matrix, device) = (matrix.to_raw()?, device.to_raw());
        // SAFETY: it reads only the struct.
        query_bytes(|bytes| unsafe {
            sys::nbk_weight_packed_size(bytes, &matrix, device, ptr::null())
        })
    }

    /// [N, K]
    pub fn shape(&self) -> [usize; 2] {
        [self.raw.rows as usize, self.raw.columns as usize]
    }

    /// For raw calls.
    pub fn as_raw(&self) -> &sys::nbk_weight {
        &self.raw
    }

    /// Takes a weight from a raw call.
    ///
    /// # Safety
    ///
    /// Its memory stays allocated and unchanged for the lifetime.
    pub unsafe fn from_raw(raw: sys::nbk_weight) -> Self {
        Self { raw, ..Self::blank() }
    }

    fn blank() -> Self {
        Self { raw: Default::default(), _buffer: None, borrow: PhantomData }
    }
}

impl Exec<'_> {
    /// `nbk_weight_pack`, into a buffer that the weight owns. It borrows nothing from the matrix.
    pub fn pack(&mut self, matrix: &Quantized<View>) -> Result<Weight<'static>> {
        let bytes = Weight::packed_size(matrix, self.device())?;
        let mut buffer = Tensor::zeros(Dtype::U8, self.device(), &[bytes])?;
        let raw = self.pack_into(buffer.view_mut(), matrix)?.raw;
        Ok(Weight { raw, _buffer: Some(Arc::new(buffer)), borrow: PhantomData })
    }

    /// `nbk_weight_pack`, into the caller's buffer of contiguous u8.
    pub fn pack_into<'b>(
        &mut self,
        buffer: ViewMut<'b>,
        matrix: &Quantized<View>,
    ) -> Result<Weight<'b>> {
        let (mut weight, matrix) = (Weight::blank(), matrix.to_raw()?);
        // SAFETY: it writes only the buffer, whose borrow passes to the weight.
        self.run(&buffer, |exec| unsafe {
            sys::nbk_weight_pack(exec, &mut weight.raw, buffer.as_raw(), &matrix, ptr::null())
        })?;
        Ok(weight)
    }
}
