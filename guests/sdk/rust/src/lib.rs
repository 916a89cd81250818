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
mod part;

pub use answer::{Ruling, Verdict};
pub use json::{Json, JsonError};
pub use message::{Case, Message, Reason};
pub use part::{Part, Property, MAX_PARTS};

/// Writes a line to the router's log. Use it in place of `println!`, which
/// prints nothing on `wasm32-unknown-unknown`.
#[macro_export]
macro_rules! log {
    ($($format:tt)*) => { $crate::abi::log(::std::format!($($format)*)) };
}

/// Makes functions the guest's handlers. Name only those you need, with `config` first:
///
/// | Key | Function |
/// |---|---|
/// | `config` | `fn(Json) -> Result<C, E>`, where `E` is `Display`; an error stops start-up |
/// | `classify` | `fn(&C, &Message) -> Verdict` |
/// | `transform` | `fn(&C, &Message) -> Result<Vec<Part>, E>`; no parts drop the message, and an error refuses it |
/// | `dead_letter` | `fn(&C, &Case) -> Ruling` |
///
/// Without `config`, the others take no `&C`.
#[macro_export]
macro_rules! export {
    (config: $config:path $(, $key:ident: $handler:path)* $(,)?) => {
        $crate::export!(@common);
        $crate::export!(@one router_init(len) -> u64 { $crate::abi::init(len, $config) });
        $($crate::export!(@handler $key(len) {
            $crate::abi::configured($config, |c| $crate::abi::$key(len, |input| $handler(c, input)))
        });)*
    };
    ($($key:ident: $handler:path),+ $(,)?) => {
        $crate::export!(@common);
        $($crate::export!(@handler $key(len) { $crate::abi::$key(len, $handler) });)+
    };
    (@common) => {
        $crate::export!(@one router_abi_1() -> () {});
        $crate::export!(@one router_buffer(len) -> usize { $crate::abi::buffer(len) });
    };
    (@handler classify($len:ident) $body:block) => { $crate::export!(@one router_classify($len) -> u64 $body); };
    (@handler transform($len:ident) $body:block) => { $crate::export!(@one router_transform($len) -> u64 $body); };
    (@handler dead_letter($len:ident) $body:block) => { $crate::export!(@one router_dead_letter($len) -> u64 $body); };
    (@handler $key:ident($len:ident) $body:block) => {
        ::std::compile_error!("the keys are config, which goes first, and classify, transform and dead_letter");
    };
    // Native builds have these too, unexported, so that they check the handlers' types.
    (@one $name:ident($($len:ident)?) -> $result:ty $body:block) => {
        #[allow(dead_code)]
        #[cfg_attr(target_arch = "wasm32", no_mangle)]
        extern "C" fn $name($($len: usize)?) -> $result $body
    };
}
