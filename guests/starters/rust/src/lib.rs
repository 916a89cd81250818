//! This guest sends messages to the output "big" or "small" by their size.
//! `make` builds guest.wasm, and `make test` tests it without Wasm.
#![forbid(unsafe_code)]

use std::time::Duration;

use router_guest::{Case, Json, Message, Reason, Ruling, Verdict};

// Name only the handlers that you need.
router_guest::export! { config: configure, classify: classify, dead_letter: rule }

struct Config {
    limit: usize,
}

/// Reads the guest's `config` table, before any message. An error stops the router's start-up.
fn configure(json: Json) -> Result<Config, String> {
    let mut config = Config { limit: 1024 };
    for (key, value) in json.members().ok_or("config must be a table")? {
        match &*key {
            "limit" => {
                let limit = value.as_i64().and_then(|n| n.try_into().ok());
                config.limit = limit.ok_or("limit must be a number of bytes, zero or more")?;
            }
            _ => return Err(format!("unknown key {key:?}")),
        }
    }
    Ok(config)
}

/// Says where a message goes.
fn classify(config: &Config, message: &Message) -> Verdict {
    if message.body.is_empty() {
        return Verdict::refuse("the body is empty");
    }
    if message.body.len() > config.limit {
        return Verdict::send("big").with_header("Size", "big");
    }
    Verdict::send("small")
}

/// Says what to do about a message that failed.
fn rule(_: &Config, case: &Case) -> Ruling {
    match case.reason {
        // A delay of zero follows the route's schedule.
        Reason::Unroutable | Reason::GuestFailed => Ruling::Retry(Duration::ZERO),
        _ => Ruling::Park,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: Config = Config { limit: 5 };

    #[test]
    fn sorts_by_size() {
        let verdict = |body| classify(&CONFIG, &Message { body, ..Message::default() });
        assert_eq!(verdict(b""), Verdict::refuse("the body is empty"));
        assert_eq!(verdict(b"hello"), Verdict::send("small"));
        assert_eq!(verdict(b"hello!"), Verdict::send("big").with_header("Size", "big"));
    }

    #[test]
    fn parks_what_was_refused() {
        let case = Case { reason: Reason::Refused, ..Case::default() };
        assert_eq!(rule(&CONFIG, &case), Ruling::Park);
    }
}
