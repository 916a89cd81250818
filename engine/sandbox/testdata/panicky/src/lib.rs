//! Panics as a classifier, and as a transform answers as the subject says.
use router_guest::{Message, Part, Property::*, Verdict};

router_guest::export! { classify: classify, transform: transform }

fn classify(message: &Message) -> Verdict {
    panic!("gave up on {} bytes", message.body.len())
}

fn transform(message: &Message) -> Result<Vec<Part>, &'static str> {
    match &*message.subject {
        "example" => Ok(vec![
            Part::new_body(message.body).with_header("k", "v"),
            Part::same_body().without_header("x").with_property(Type, "T"),
        ]),
        "properties" => {
            let all = [ContentType, ContentEncoding, CorrelationId, ReplyTo, Expiration, Type, AppId, Priority, Timestamp];
            Ok(vec![all.into_iter().fold(Part::same_body(), |part, property| part.with_property(property, "1"))])
        }
        "none" => Ok(vec![]),
        "error" => Err("cannot"),
        _ => panic!("gave up"),
    }
}
