use crate::sys;
use std::ffi::{CStr, CString};
use std::fmt;

/// The format of an element, as in `<nibkern/types/format.h>`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dtype(pub(crate) sys::nbk_dtype);

macro_rules! formats {
    ($($name:ident = $id:ident),*) => {
        #[allow(missing_docs)]
        impl Dtype {
            $(pub const $name: Self = Self(sys::$id);)*
        }
        const _: () = assert!(
            [$(sys::$id),*].len() == sys::NBK_DTYPE_END as usize - 1,
            "a format has no constant here"
        );
    };
}

formats! {
    F64 = NBK_F64, F32 = NBK_F32, TF32 = NBK_TF32, F16 = NBK_F16, BF16 = NBK_BF16,
    F8_E4M3 = NBK_F8_E4M3, F8_E5M2 = NBK_F8_E5M2, F8_E8M0 = NBK_F8_E8M0,
    F8_E4M3FNUZ = NBK_F8_E4M3FNUZ, F8_E5M2FNUZ = NBK_F8_E5M2FNUZ,
    F6_E2M3 = NBK_F6_E2M3, F6_E3M2 = NBK_F6_E3M2, F4_E2M1 = NBK_F4_E2M1,
    I2 = NBK_I2, I4 = NBK_I4, I8 = NBK_I8, I16 = NBK_I16, I32 = NBK_I32, I64 = NBK_I64,
    U1 = NBK_U1, U2 = NBK_U2, U4 = NBK_U4, U8 = NBK_U8, U16 = NBK_U16, U32 = NBK_U32, U64 = NBK_U64
}

impl Dtype {
    /// The format with a name such as `"bf16"`.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = CString::new(name).ok()?;
        // SAFETY: it reads up to the NUL.
        let id = unsafe { sys::nbk_dtype_from_name(name.as_ptr()) };
        (id != sys::NBK_DTYPE_NONE).then_some(Self(id))
    }

    /// Its name, such as `"f8_e4m3"`.
    pub fn name(self) -> &'static str {
        // SAFETY: the name is a string literal, for any id.
        unsafe { CStr::from_ptr(sys::nbk_dtype_name(self.0)) }.to_str().expect("names are ASCII")
    }

    /// The bits of an element, as stored.
    pub fn bits(self) -> usize {
        // SAFETY: it takes any id.
        unsafe { sys::nbk_dtype_bits(self.0) as usize }
    }

    /// For raw calls.
    pub fn to_raw(self) -> sys::nbk_dtype {
        self.0
    }
}

impl fmt::Debug for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A type whose slices can be viewed.
///
/// # Safety
///
/// It has no padding or interior mutability, and any bits are a valid value.
pub unsafe trait Element: Copy + Send + Sync {
    /// Its format, unless a [`Layout`](crate::Layout) names another.
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty = $name:ident),*) => {$(
        // SAFETY: it is a primitive number.
        unsafe impl Element for $type {
            const DTYPE: Dtype = Dtype::$name;
        }
    )*};
}

elements! {
    f32 = F32, f64 = F64, i8 = I8, i16 = I16, i32 = I32, i64 = I64,
    u8 = U8, u16 = U16, u32 = U32, u64 = U64
}
