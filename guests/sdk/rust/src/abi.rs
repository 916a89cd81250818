//! What `export!` and `log!` expand to. An instance has one thread and serves
//! one call at a time.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::fmt::Display;
use std::sync::Once;

use crate::{frames, Case, Json, Message, Part, Ruling, Verdict};

thread_local! {
    // The host holds addresses into these two between calls.
    static INPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static OUTPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static CONFIG: OnceCell<Box<dyn Any>> = const { OnceCell::new() };
}

pub fn buffer(len: usize) -> usize {
    // This runs before any of the author's code.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| std::panic::set_hook(Box::new(|panic| log(one_line(panic)))));
    INPUT.with_borrow_mut(|input| {
        if len > input.len() {
            *input = Vec::new(); // lets the allocator reuse the old buffer for the new one
            *input = vec![0; len];
        }
        input.as_mut_ptr() as usize
    })
}

fn one_line(text: impl Display) -> String {
    text.to_string().replace('\n', " ")
}

fn call(len: usize, handle: impl FnOnce(&[u8], &mut Vec<u8>)) -> u64 {
    OUTPUT.with_borrow_mut(|output| {
        output.clear();
        INPUT.with_borrow(|input| handle(&input[..len], output));
        (output.as_ptr() as u64) << 32 | output.len() as u64
    })
}

pub fn init<C: 'static, E: Display>(len: usize, configure: fn(Json) -> Result<C, E>) -> u64 {
    call(len, |input, output| {
        let error = match Json::parse(input).map(configure) {
            Ok(Ok(config)) => {
                CONFIG.with(|cell| assert!(cell.set(Box::new(config)).is_ok(), "configured twice"));
                return;
            }
            Ok(Err(error)) => error.to_string(),
            Err(error) => format!("reading config: {error}"),
        };
        output.extend(error.bytes());
        if output.is_empty() {
            output.extend(b"an error with no text"); // an empty answer would mean success
        }
    })
}

/// Lends the stored configuration. The first argument only names its type.
pub fn configured<C: 'static, E>(_: fn(Json) -> Result<C, E>, f: impl FnOnce(&C) -> u64) -> u64 {
    CONFIG.with(|cell| {
        let config = cell.get().and_then(|config| config.downcast_ref());
        f(config.expect("router_init runs first"))
    })
}

pub fn classify(len: usize, f: impl FnOnce(&Message) -> Verdict) -> u64 {
    call(len, |input, output| frames::write_verdict(output, &f(&frames::read_message(input))))
}

pub fn dead_letter(len: usize, f: impl FnOnce(&Case) -> Ruling) -> u64 {
    call(len, |input, output| frames::write_ruling(output, &f(&frames::read_case(input))))
}

pub fn transform<E: Display>(len: usize, f: impl FnOnce(&Message) -> Result<Vec<Part>, E>) -> u64 {
    call(len, |input, output| match f(&frames::read_message(input)) {
        Ok(parts) if parts.is_empty() => frames::write_verdict(output, &Verdict::Drop),
        Ok(parts) => frames::write_parts(output, &parts),
        Err(error) => frames::write_verdict(output, &Verdict::Refuse(error.to_string())),
    })
}

#[cfg(target_arch = "wasm32")]
pub fn log(mut line: String) {
    #[link(wasm_import_module = "wasi_snapshot_preview1")]
    extern "C" {
        fn fd_write(fd: u32, pieces: *const [usize; 2], count: usize, written: *mut usize) -> u32;
    }
    line.push('\n');
    // SAFETY: the host only reads the one piece and writes the count, and both outlive the call.
    unsafe { fd_write(2, &[line.as_ptr() as usize, line.len()], 1, &mut 0) };
}

#[cfg(not(target_arch = "wasm32"))]
pub fn log(line: String) {
    eprintln!("{line}");
}
