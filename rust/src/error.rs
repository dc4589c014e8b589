use crate::sys;
use std::{ffi::CStr, fmt};

/// The kinds of failure, as in `<nibkern/tensor/status.h>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// An argument breaks the function's contract.
    Invalid,
    /// A meaningful request that this version or build cannot serve.
    Unsupported,
    /// A size is past a stated limit, or would overflow.
    TooLarge,
    /// An allocation failed.
    OutOfMemory,
    /// No such GPU, no driver, or a build without CUDA.
    Unavailable,
    /// CUDA or NCCL reported an error, perhaps from earlier work.
    DeviceFailure,
    /// The system could not read or write a file.
    IoFailure,
    /// A file's contents break its format.
    BadFile,
    /// Another rank did not answer by the deadline.
    Timeout,
    /// The status of a library that is newer than this crate.
    Other(sys::nbk_status),
}

/// A failed call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Its kind.
    pub status: Status,
    /// The function, the argument, its value and the rule that it broke.
    pub message: String,
}

/// The result of a call.
pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn invalid(message: String) -> Self {
        Self { status: Status::Invalid, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a raw call's status into a result. The message is that of the thread's last failure, so
/// call this before any other function of the library.
pub fn check(status: sys::nbk_status) -> Result {
    let status = match status {
        sys::NBK_OK => return Ok(()),
        sys::NBK_INVALID => Status::Invalid,
        sys::NBK_UNSUPPORTED => Status::Unsupported,
        sys::NBK_TOO_LARGE => Status::TooLarge,
        sys::NBK_OUT_OF_MEMORY => Status::OutOfMemory,
        sys::NBK_UNAVAILABLE => Status::Unavailable,
        sys::NBK_DEVICE_FAILURE => Status::DeviceFailure,
        sys::NBK_IO_FAILURE => Status::IoFailure,
        sys::NBK_BAD_FILE => Status::BadFile,
        sys::NBK_TIMEOUT => Status::Timeout,
        other => Status::Other(other),
    };
    // SAFETY: the text is never null, and only this thread's next call changes it.
    let message = unsafe { CStr::from_ptr(sys::nbk_last_error()) }.to_string_lossy().into();
    Err(Error { status, message })
}

/// A size or an index as the C API takes it.
pub(crate) fn narrow<T: TryFrom<usize>>(name: &str, value: usize) -> Result<T> {
    T::try_from(value).map_err(|_| Error {
        status: Status::TooLarge,
        message: format!("{name} is {value}, which is too large"),
    })
}

/// Runs a function that answers with a number of bytes.
pub(crate) fn query_bytes(query: impl FnOnce(&mut u64) -> sys::nbk_status) -> Result<usize> {
    let mut bytes = 0;
    check(query(&mut bytes))?;
    Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
}
