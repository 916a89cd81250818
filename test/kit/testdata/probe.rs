//! Shows what the Rust SDK was given, and answers as the subject says.
#![forbid(unsafe_code)]

use std::time::Duration;

use router_guest::{log, Case, Message, Part, Ruling, Verdict};

router_guest::export! { classify: classify, dead_letter: rule, transform: transform }

fn classify(message: &Message) -> Verdict {
    match &*message.subject {
        "panic" => panic!("no such tenant"),
        "spin" => loop {
            std::hint::black_box(message);
        },
        "reserved" => Verdict::send("a").with_header("Router-Hops", "0"),
        "echo" => {
            let body = String::from_utf8_lossy(message.body);
            log!("saw {body}");
            Verdict::send_all(["a", "b"]).with_header("Body", body)
        }
        _ => Verdict::refuse(format!("{message:?}")),
    }
}

fn transform(message: &Message) -> Result<Vec<Part>, String> {
    Ok(vec![match &*message.subject {
        "binary" => Part::new_body([0xff]),
        "reserved" => Part::same_body().with_header("Router-Hops", "0"),
        _ => Part::same_body().without_header("Secret"),
    }])
}

fn rule(case: &Case) -> Ruling {
    log!("{:?} {} {:?} {}/{}", case.reason, case.detail, case.output, case.attempts, case.max_attempts);
    match &*case.message.subject {
        "retry" => Ruling::Retry(Duration::from_secs(90)),
        "divert" => Ruling::Divert("b".into()),
        "discard" => Ruling::Discard,
        _ => Ruling::Park,
    }
}
