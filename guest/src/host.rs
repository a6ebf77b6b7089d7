//! The server's four functions, made safe.

#![allow(unsafe_code)]

use std::sync::Once;

use crate::Result;

mod import {
    // SAFETY: these are the signatures that the server checks when it loads a module.
    #[link(wasm_import_module = "minke")]
    unsafe extern "C" {
        pub fn input(address: *mut u8, room: usize) -> usize;
        pub fn output(address: *const u8, len: usize);
        pub fn fail(address: *const u8, len: usize) -> !;
        pub fn request(kind: i32, address: *const u8, len: usize) -> i32;
    }
}

/// Most inputs fit, and so take one call.
const USUAL_INPUT: usize = 128;

/// What the hook was given, or the response to the last request.
pub fn input() -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_INPUT);
    loop {
        // SAFETY: the server writes no more than `room` bytes, which the vector has.
        let len = unsafe { import::input(bytes.as_mut_ptr(), bytes.capacity()) };
        if len <= bytes.capacity() {
            // SAFETY: the server has just written this many.
            unsafe { bytes.set_len(len) };
            return bytes;
        }
        bytes.reserve_exact(len);
    }
}

pub fn output(bytes: &[u8]) {
    // SAFETY: the server only reads the slice, and keeps no pointer.
    unsafe { import::output(bytes.as_ptr(), bytes.len()) }
}

pub fn request(kind: i32, bytes: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: the server only reads the slice, and keeps no pointer.
    match unsafe { import::request(kind, bytes.as_ptr(), bytes.len()) } {
        0 => Ok(input()),
        _ => Err(String::from_utf8_lossy(&input()).into()),
    }
}

/// Without it a panic is a trap, with no message.
pub fn report_panics() {
    static SET: Once = Once::new();
    SET.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            let text = panic.to_string();
            // SAFETY: the server only reads the text, and then ends the instance.
            unsafe { import::fail(text.as_ptr(), text.len()) }
        }));
    });
}
