//! A guest that panics on every message.
use router_guest::{Message, Verdict};

router_guest::export! { classify: classify }

fn classify(message: &Message) -> Verdict {
    panic!("gave up on {} bytes", message.body.len())
}
