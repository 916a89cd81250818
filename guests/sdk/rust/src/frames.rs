use std::borrow::Cow;

use crate::{Case, Message, Part, Ruling, Verdict};

/// Walks a frame. The host's frames are trusted to be whole.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.0.split_first_chunk().expect("a whole frame");
        self.0 = rest;
        *field
    }

    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    fn bytes(&mut self) -> &'a [u8] {
        let len = self.u32() as usize;
        let (field, rest) = self.0.split_at(len);
        self.0 = rest;
        field
    }

    fn text(&mut self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes())
    }
}

pub fn read_message(frame: &[u8]) -> Message<'_> {
    let mut r = Reader(frame);
    // Fields are evaluated in the order written, which is the frame's.
    Message {
        body: r.bytes(),
        subject: r.text(),
        id: r.text(),
        origin: r.text(),
        headers: {
            let mut list = Reader(r.bytes());
            std::iter::from_fn(|| (!list.0.is_empty()).then(|| (list.text(), list.text()))).collect()
        },
        route: r.text(),
        content_type: r.text(),
        content_encoding: r.text(),
        r#type: r.text(),
        correlation_id: r.text(),
        reply_to: r.text(),
        app_id: r.text(),
        expiration: r.text(),
        hops: r.u32(),
        priority: r.u32() as u8,
        timestamp: i64::from_le_bytes(r.array()),
    }
}

pub fn read_case(frame: &[u8]) -> Case<'_> {
    let mut r = Reader(frame);
    Case {
        message: read_message(r.bytes()),
        reason: (&*r.text()).into(),
        detail: r.text(),
        output: Some(r.text()).filter(|name| !name.is_empty()),
        attempts: r.u32(),
        max_attempts: r.u32(),
    }
}

fn write_u32(out: &mut Vec<u8>, n: u32) {
    out.extend(n.to_le_bytes());
}

/// Writes a field, and before it its length.
fn write_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    write_u32(out, 0);
    let start = out.len();
    write(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    write_sized(out, |out| out.extend(text.as_bytes()));
}

fn write_list(out: &mut Vec<u8>, texts: impl Iterator<Item = impl AsRef<str>>) {
    write_sized(out, |out| texts.for_each(|text| write_text(out, text.as_ref())));
}

pub fn write_parts(out: &mut Vec<u8>, parts: &[Part]) {
    write_u32(out, 1);
    write_sized(out, |out| parts.iter().for_each(|part| write_sized(out, |out| write_part(out, part))));
}

fn write_part(out: &mut Vec<u8>, part: &Part) {
    match &part.body {
        Some(body) => {
            write_u32(out, 1);
            write_sized(out, |out| out.extend(body));
        }
        None => write_u32(out, 2),
    }
    write_list(out, part.set_headers.iter().flat_map(|(name, value)| [name, value]));
    write_list(out, part.remove_headers.iter());
    write_list(out, part.set_properties.iter().flat_map(|(property, value)| [property.name(), value]));
}

pub fn write_verdict(out: &mut Vec<u8>, verdict: &Verdict) {
    match verdict {
        Verdict::Send { outputs, headers } => {
            write_u32(out, 1);
            write_list(out, outputs.iter());
            write_list(out, headers.iter().flat_map(|(name, value)| [name, value]));
        }
        Verdict::Drop => write_u32(out, 2),
        Verdict::Refuse(reason) => {
            write_u32(out, 3);
            write_text(out, reason);
        }
    }
}

pub fn write_ruling(out: &mut Vec<u8>, ruling: &Ruling) {
    match ruling {
        Ruling::Park => write_u32(out, 1),
        Ruling::Retry(delay) => {
            write_u32(out, 2);
            // Rounded up, because zero means the route's schedule.
            write_u32(out, delay.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u32::MAX));
        }
        Ruling::Divert(output) => {
            write_u32(out, 3);
            write_text(out, output);
        }
        Ruling::Discard => write_u32(out, 4),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn reads_the_abi_example_and_ignores_later_fields() {
        let mut frame = b"\x02\0\0\0{}\x03\0\0\0a.b\x01\0\0\x007\x01\0\0\0S\x0a\0\0\0\x01\0\0\0k\x01\0\0\0v".to_vec();
        frame.extend([0; 48]);
        frame.extend(b"a later field");
        let want = Message {
            body: b"{}",
            subject: "a.b".into(),
            id: "7".into(),
            origin: "S".into(),
            headers: vec![("k".into(), "v".into())],
            ..Message::default()
        };
        assert_eq!(read_message(&frame), want);
    }

    #[test]
    fn writes_the_abi_example() {
        let mut out = Vec::new();
        write_verdict(&mut out, &Verdict::send("big").with_header("k", "v"));
        assert_eq!(out, b"\x01\0\0\0\x07\0\0\0\x03\0\0\0big\x0a\0\0\0\x01\0\0\0k\x01\0\0\0v");
    }

    #[test]
    fn a_delay_rounds_up_and_saturates() {
        for (delay, want) in [(Duration::ZERO, 0), (Duration::from_nanos(1), 1), (Duration::MAX, u32::MAX)] {
            let mut out = Vec::new();
            write_ruling(&mut out, &Ruling::Retry(delay));
            assert_eq!(out, [2u32.to_le_bytes(), want.to_le_bytes()].concat());
        }
    }
}
