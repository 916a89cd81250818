//! This guest makes one message of each item in a JSON body such as `{"items": [1, 2]}`.
//! `make` builds guest.wasm, and `make test` tests it without Wasm.
#![forbid(unsafe_code)]

use std::error::Error;

use router_guest::{Json, Message, Part};

router_guest::export! { transform: transform }

/// Says what a message becomes. After an error the router sends nothing, and parks the message.
fn transform(message: &Message) -> Result<Vec<Part>, Box<dyn Error>> {
    let batch = Json::parse(message.body).map_err(|error| format!("the body is not a batch: {error}"))?;
    let items = batch.get("items").and_then(Json::items).ok_or("the body has no list of items")?;
    let mut parts = Vec::new();
    for (i, item) in items.enumerate() {
        parts.push(Part::new_body(item.to_string()).with_header("Item", (i + 1).to_string()));
    }
    Ok(parts) // With no parts, this drops the message.
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn each_item_is_a_message() {
        let body = json!({"items": [{"sku": "a"}, 2]}).to_string();
        let parts = transform(&Message { body: body.as_bytes(), ..Message::default() }).unwrap();
        let first = Part::new_body(r#"{"sku":"a"}"#).with_header("Item", "1");
        assert_eq!(parts, [first, Part::new_body("2").with_header("Item", "2")]);
    }

    #[test]
    fn refuses_what_is_no_batch() {
        for body in ["hello", "{}"] {
            assert!(transform(&Message { body: body.as_bytes(), ..Message::default() }).is_err(), "{body}");
        }
    }
}
