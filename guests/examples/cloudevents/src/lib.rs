//! A guest that routes CloudEvents by their type, in binary or structured mode.
//!
//! ```toml
//! config = { types = { "order.created" = "orders", "order.*" = ["audit", "search"] }, otherwise = "rest" }
//! ```
//!
//! An exact type wins, then the longest prefix. With no `otherwise`, an event
//! of any other type is left to the route's `unmatched`.
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::collections::BTreeMap;

use router_guest::{Json, Message, Verdict};

router_guest::export! { config: configure, classify: classify }

#[derive(Debug, Default)]
struct Config {
    exact: BTreeMap<String, Vec<String>>,
    prefixes: BTreeMap<String, Vec<String>>,
    otherwise: Vec<String>,
}

fn configure(json: Json) -> Result<Config, String> {
    let mut config = Config::default();
    for (key, value) in json.members().ok_or("config must be a table")? {
        match &*key {
            "types" => {
                for (name, to) in value.members().ok_or("types must be a table")? {
                    let to = outputs(&name, to)?;
                    match name.split_once('*') {
                        None => config.exact.insert(name.into(), to),
                        Some((prefix, "")) => config.prefixes.insert(prefix.into(), to),
                        Some(_) => return Err(format!("{name:?} may have * only at its end")),
                    };
                }
            }
            "otherwise" => config.otherwise = outputs(&key, value)?,
            _ => return Err(format!("unknown key {key:?} (known: types, otherwise)")),
        }
    }
    if config.exact.is_empty() && config.prefixes.is_empty() {
        return Err(r#"types is needed, as in config = { types = { "order.created" = "orders" } }"#.into());
    }
    Ok(config)
}

fn outputs(key: &str, value: Json) -> Result<Vec<String>, String> {
    let names = value.items().map_or(vec![value], Iterator::collect);
    let names: Option<_> = names.iter().map(|name| Some(name.as_str()?.into())).collect();
    names.ok_or_else(|| format!("{key:?} must be an output or a list of outputs; quote a type that has dots"))
}

fn classify(config: &Config, message: &Message) -> Verdict {
    let kind = match event_type(message) {
        Ok(kind) if kind.is_empty() => return Verdict::refuse("the event's type is empty"),
        Ok(kind) => kind,
        Err(reason) => return Verdict::Refuse(reason),
    };
    // A prefix sorts before any longer one that also matches.
    let by_prefix = || config.prefixes.iter().rfind(|(prefix, _)| kind.starts_with(*prefix)).map(|(_, to)| to);
    Verdict::send_all(config.exact.get(&*kind).or_else(by_prefix).unwrap_or(&config.otherwise))
}

/// The type's header in the NATS and HTTP bindings, in Kafka's, and in AMQP's two.
const TYPE_HEADERS: [&str; 4] = ["ce-type", "ce_type", "cloudEvents_type", "cloudEvents:type"];

fn event_type<'a>(message: &'a Message) -> Result<Cow<'a, str>, String> {
    let header =
        |name: &str| message.headers.iter().find(|(n, _)| n.eq_ignore_ascii_case(name)).map(|(_, value)| &**value);
    let content_type = header("Content-Type").unwrap_or(&message.content_type).to_ascii_lowercase();
    if content_type.starts_with("application/cloudevents-batch") {
        return Err("a batch of events has no one type".into());
    }
    // The content type decides the mode. Over NATS, a structured event may have none.
    if !content_type.starts_with("application/cloudevents") {
        if let Some(kind) = TYPE_HEADERS.into_iter().find_map(header) {
            return Ok(kind.into());
        }
    }
    let event = Json::parse(message.body)
        .map_err(|error| format!("not an event in binary mode, and the body is not JSON: {error}"))?;
    event.get("specversion").ok_or("not an event: the body has no specversion")?;
    Ok(event.get("type").and_then(Json::as_str).ok_or("the event has no type")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str) -> Result<Config, String> {
        configure(Json::parse(text.as_bytes()).unwrap())
    }

    fn verdict(headers: &[(&str, &str)], body: &str) -> Verdict {
        let config = config(r#"{"types": {"a.b": "exact", "a.*": ["x", "y"], "a.b*": "long"}, "otherwise": "rest"}"#);
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        classify(&config.unwrap(), &Message { headers, body: body.as_bytes(), ..Message::default() })
    }

    #[test]
    fn the_closest_type_wins() {
        for (kind, outputs) in [("a.b", &["exact"][..]), ("a.bc", &["long"]), ("a.c", &["x", "y"]), ("b", &["rest"])] {
            assert_eq!(verdict(&[("Ce-Type", kind)], "any data"), Verdict::send_all(outputs.iter().copied()));
        }
    }

    #[test]
    fn the_content_type_decides_the_mode() {
        let event = r#"{"specversion": "1.0", "data": {"type": "b"}, "type": "a.b"}"#;
        let structured = ("content-type", "application/cloudevents+json; charset=utf-8");
        assert_eq!(verdict(&[], event), Verdict::send("exact"));
        assert_eq!(verdict(&[("cloudEvents_type", "b")], event), Verdict::send("rest"));
        assert_eq!(verdict(&[("ce-type", "b"), structured], event), Verdict::send("exact"));
    }

    #[test]
    fn refuses_what_is_not_an_event() {
        for body in ["", "{", r#"{"type": "a.b"}"#, r#"{"specversion": "1.0", "type": 1}"#] {
            assert!(matches!(verdict(&[], body), Verdict::Refuse(_)), "{body:?}");
        }
    }

    #[test]
    fn refuses_a_mistaken_config() {
        for text in ["{}", r#"{"typs": {}}"#, r#"{"types": {"a": {"b": "x"}}}"#, r#"{"types": {"*.b": "x"}}"#] {
            assert!(config(text).is_err(), "{text}");
        }
    }
}
