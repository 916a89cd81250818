//! The Rust SDK for router guests. A guest is a `cdylib` crate, built for
//! `wasm32-unknown-unknown`, that names ordinary functions in [`export!`].
//! It also builds natively, so plain `cargo test` tests those functions.
//!
//! ```
//! use router_guest::{Message, Verdict};
//!
//! router_guest::export! { classify: classify }
//!
//! fn classify(message: &Message) -> Verdict {
//!     Verdict::send(if message.body.len() > 4096 { "big" } else { "small" })
//! }
//!
//! let message = Message { body: b"hello", ..Message::default() };
//! assert_eq!(classify(&message), Verdict::send("small"));
//! ```

#[doc(hidden)]
pub mod abi;
mod answer;
mod frames;
mod json;
mod message;

pub use answer::{Ruling, Verdict};
pub use json::{Json, JsonError};
pub use message::{Case, Message, Reason};

/// Writes a line to the router's log. Use it in place of `println!`, which
/// prints nothing on `wasm32-unknown-unknown`.
#[macro_export]
macro_rules! log {
    ($($format:tt)*) => { $crate::abi::log(::std::format!($($format)*)) };
}

/// Makes functions the guest's handlers. Name only those you need, in this order:
///
/// | Key | Function |
/// |---|---|
/// | `config` | `fn(Json) -> Result<C, E>`, where `E` is `Display`; an error stops start-up |
/// | `classify` | `fn(&C, &Message) -> Verdict` |
/// | `dead_letter` | `fn(&C, &Case) -> Ruling` |
///
/// Without `config`, the other two take no `&C`.
#[macro_export]
macro_rules! export {
    (config: $config:path $(, classify: $classify:path)? $(, dead_letter: $rule:path)? $(,)?) => {
        $crate::export!(@common);
        $crate::export!(@one router_init(len) -> u64 { $crate::abi::init(len, $config) });
        $($crate::export!(@one router_classify(len) -> u64 {
            $crate::abi::configured($config, |c| $crate::abi::classify(len, |m| $classify(c, m)))
        });)?
        $($crate::export!(@one router_dead_letter(len) -> u64 {
            $crate::abi::configured($config, |c| $crate::abi::dead_letter(len, |case| $rule(c, case)))
        });)?
    };
    (classify: $classify:path $(, dead_letter: $rule:path)? $(,)?) => {
        $crate::export!(@one router_classify(len) -> u64 { $crate::abi::classify(len, $classify) });
        $crate::export!(@common $($rule)?);
    };
    (dead_letter: $rule:path $(,)?) => { $crate::export!(@common $rule); };
    (@common $($rule:path)?) => {
        $crate::export!(@one router_abi_1() -> () {});
        $crate::export!(@one router_buffer(len) -> usize { $crate::abi::buffer(len) });
        $($crate::export!(@one router_dead_letter(len) -> u64 { $crate::abi::dead_letter(len, $rule) });)?
    };
    // Native builds have these too, unexported, so that they check the handlers' types.
    (@one $name:ident($($len:ident)?) -> $result:ty $body:block) => {
        #[allow(dead_code)]
        #[cfg_attr(target_arch = "wasm32", no_mangle)]
        extern "C" fn $name($($len: usize)?) -> $result $body
    };
}
