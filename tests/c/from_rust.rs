//! Calls the C interface from Rust, with no crates.
use std::ffi::{CStr, CString};
use std::os::raw::{c_char, c_void};
use std::ptr::{null, null_mut};

#[repr(C)]
struct Status {
    code: i32,
    message: *const c_char,
}

#[repr(C)]
struct Tensor {
    size: usize,
    data: *const c_void,
    kind: i32,
    shape: [i64; 4],
    strides: [i64; 4],
}

/// Only the first fields are needed, as the size says where the struct ends.
#[repr(C)]
struct Options {
    size: usize,
    causal: i64,
}

#[link(name = "posenc")]
extern "C" {
    fn posenc_encoding_create(
        settings: *const c_char,
        tables: *const *const Tensor,
        table_count: usize,
        encoding: *mut *mut c_void,
    ) -> Status;
    fn posenc_encoding_free(encoding: *mut c_void) -> Status;
    fn posenc_attention(
        q: &Tensor,
        k: &Tensor,
        v: &Tensor,
        out: &Tensor,
        encoding: *const c_void,
        options: &Options,
    ) -> Status;
}

fn checked(status: Status) -> Result<(), String> {
    let message = unsafe { CStr::from_ptr(status.message) };
    if status.code == 0 {
        Ok(())
    } else {
        Err(message.to_string_lossy().into_owned())
    }
}

/// One head of floats, with one channel.
fn column(data: *const f32, tokens: i64) -> Tensor {
    Tensor {
        size: std::mem::size_of::<Tensor>(),
        data: data.cast(),
        kind: 1,
        shape: [1, 1, tokens, 1],
        strides: [0, 0, 1, 1],
    }
}

fn main() -> Result<(), String> {
    let settings = CString::new(r#"{"type": "alibi", "slopes": [1]}"#).unwrap();
    let mut alibi = null_mut();
    checked(unsafe { posenc_encoding_create(settings.as_ptr(), null(), 0, &mut alibi) })?;

    let (zeros, values, mut outputs) = ([0.0_f32; 2], [1.0_f32, 0.0], [f32::NAN; 2]);
    let (q, v) = (column(zeros.as_ptr(), 2), column(values.as_ptr(), 2));
    let out = column(outputs.as_mut_ptr(), 2);
    let causal = Options {
        size: std::mem::size_of::<Options>(),
        causal: 1,
    };
    checked(unsafe { posenc_attention(&q, &q, &v, &out, alibi, &causal) })?;
    let short = column(values.as_ptr(), 1);
    let refusal = checked(unsafe { posenc_attention(&q, &q, &short, &out, alibi, &causal) });
    checked(unsafe { posenc_encoding_free(alibi) })?;

    // The second token weighs the first by 1 / e, and itself by 1.
    assert!((outputs[0] - 1.0).abs() < 1e-6);
    assert!((outputs[1] - 1.0 / (1.0 + std::f32::consts::E)).abs() < 1e-6);
    assert!(refusal.unwrap_err().starts_with("posenc_attention: "));
    println!("Rust got {outputs:?}");
    Ok(())
}
