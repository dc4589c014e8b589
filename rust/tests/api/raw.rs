use crate::support::*;
use nibkern::{sys::*, *};

#[test]
fn the_crate_has_the_headers_version() {
    let headers = format!("{NBK_VERSION_MAJOR}.{NBK_VERSION_MINOR}.{NBK_VERSION_PATCH}");
    assert_eq!(env!("CARGO_PKG_VERSION"), headers);
}

#[test]
fn an_op_with_no_wrapper_is_one_call_away() -> Result {
    let mut data = [0i32; 3];
    let out = ViewMut::new(&mut data, &[3])?;
    let (mut exec, options) = (Exec::new(Device::Cpu), nbk_fill_options::default());
    exec.call(|exec| unsafe { nbk_fill_integers(exec, out.as_raw(), 7, 7, &options) })?;
    let result = exec.call(|exec| unsafe { nbk_fill_integers(exec, out.as_raw(), 8, 7, &options) });
    assert_refused(result, Status::Invalid, "nbk_fill_integers");
    assert_eq!(data, [7; 3]);
    Ok(())
}

#[test]
fn the_inline_helpers_are_exported() -> Result {
    let view = *View::new(&[0u16; 6], &[2, 3])?.as_raw();
    unsafe {
        let (e4m3, f32) = (nbk_format_of(nbk_float_dtype(4, 3)), nbk_format_of(NBK_F32));
        assert_eq!((e4m3.dtype, e4m3.bias, nbk_limits_of(e4m3).max), (NBK_F8_E4M3, 7, 448.0));
        assert_eq!((nbk_int_dtype(4, true), nbk_is_narrow(e4m3)), (NBK_I4, true));
        assert_eq!((nbk_encode(e4m3, 1.5, 0, 0), nbk_decode(e4m3, 0x3C)), (0x3C, 1.5));
        assert_eq!(nbk_convert(f32, e4m3, 0x3C, 0, 0), 1.5f32.to_bits().into());

        let devices = [nbk_cpu(), nbk_cuda(3), nbk_pinned()].map(|d| (d.kind, d.index));
        assert_eq!(devices, [(NBK_DEVICE_CPU, 0), (NBK_DEVICE_CUDA, 3), (NBK_DEVICE_PINNED, 0)]);
        assert_eq!(nbk_exec_on(std::ptr::null_mut()).struct_size, nbk_exec::default().struct_size);

        let columns = nbk_view_range(view, 1, 1, 2);
        assert_eq!((columns.offset, nbk_view_count(&columns), nbk_view_bytes(&columns)), (1, 4, 8));
        let quantized = nbk_quantized { scales: view, ..Default::default() };
        assert!(nbk_view_is_present(nbk_quantized_part(&quantized, 1)));
        let mut tensor = nbk_tensor { view, ..Default::default() };
        assert_eq!((nbk_tensor_move(&mut tensor).view.rank, tensor.view.rank), (2, 0));
    }
    Ok(())
}

#[cfg(feature = "io")]
#[test]
fn the_io_library_links_and_shares_the_message() {
    let mut file = std::ptr::null_mut();
    let status = unsafe { nbk_safetensors_open(&mut file, c"absent.safetensors".as_ptr()) };
    assert_refused(check(status), Status::IoFailure, "absent.safetensors");
}

#[cfg(feature = "comm")]
#[test]
fn the_comm_library_links() {
    use std::ptr::{null, null_mut};
    let status = unsafe { nbk_shard_describe(null_mut(), null_mut(), null(), null(), 0, 1) };
    assert_refused(check(status), Status::Invalid, "nbk_shard_describe");
}
