use std::borrow::Cow;
use std::fmt;

/// Bounds the stack that a body can use.
const MAX_DEPTH: usize = 128;

/// A JSON value, read in place: enough to take a few fields from a body or a
/// configuration with no other crate. It displays as its own text.
///
/// ```
/// # use router_guest::Json;
/// let order = Json::parse(br#"{"item": {"price": 2.5}}"#).unwrap();
/// let price = order.get("item").and_then(|item| item.get("price")?.as_f64());
/// assert_eq!(price, Some(2.5));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(&'a str);

/// Why some bytes are not JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonError {
    problem: &'static str,
    at: usize,
}

impl<'a> Json<'a> {
    /// Checks that all of `bytes` is one JSON value, nested at most 128 deep.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, JsonError> {
        let text =
            std::str::from_utf8(bytes).map_err(|error| JsonError { problem: "not UTF-8", at: error.valid_up_to() })?;
        let mut s = Scanner { text, at: text.len() - text.trim_start_matches('\u{feff}').len() };
        let value = s.value(0)?;
        s.skip_space();
        s.require(s.peek().is_none())?;
        Ok(value)
    }

    /// An object's member. Of several with that name, it is the last.
    pub fn get(self, name: &str) -> Option<Self> {
        self.members()?.filter(|(n, _)| n == name).last().map(|(_, value)| value)
    }

    /// An object's names and values.
    pub fn members(self) -> Option<impl Iterator<Item = (Cow<'a, str>, Json<'a>)>> {
        let mut parts = self.parts('{')?;
        Some(std::iter::from_fn(move || Some((parts.next()?.as_str()?, parts.next()?))))
    }

    /// An array's values.
    pub fn items(self) -> Option<impl Iterator<Item = Json<'a>>> {
        self.parts('[')
    }

    fn parts(self, open: char) -> Option<impl Iterator<Item = Json<'a>>> {
        let mut s = Scanner { text: self.0.strip_prefix(open)?, at: 0 };
        // The text is valid, so the only thing that is not a value is the closing bracket.
        Some(std::iter::from_fn(move || {
            let value = s.value(0).ok()?;
            s.skip_space();
            s.eat(b",:");
            Some(value)
        }))
    }

    /// A string, with its escapes decoded. Half a surrogate pair becomes U+FFFD.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let raw = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if !raw.contains('\\') {
            return Some(raw.into());
        }
        let (mut units, mut rest) = (Vec::new(), raw);
        while let Some((plain, escape)) = rest.split_once('\\') {
            units.extend(plain.encode_utf16());
            let (unit, len) = match escape.as_bytes()[0] {
                b'u' => (u16::from_str_radix(&escape[1..5], 16).ok()?, 5),
                b'b' => (8, 1),
                b't' => (9, 1),
                b'n' => (10, 1),
                b'f' => (12, 1),
                b'r' => (13, 1),
                itself => (itself.into(), 1),
            };
            units.push(unit);
            rest = &escape[len..];
        }
        units.extend(rest.encode_utf16());
        Some(String::from_utf16_lossy(&units).into())
    }

    /// A number that is within the range of `f64`.
    pub fn as_f64(self) -> Option<f64> {
        self.0.parse().ok().filter(|n: &f64| n.is_finite())
    }

    /// A number that fits, written with no fraction or exponent.
    pub fn as_i64(self) -> Option<i64> {
        self.0.parse().ok()
    }

    pub fn as_bool(self) -> Option<bool> {
        self.0.parse().ok()
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at byte {}", self.problem, self.at)
    }
}

impl std::error::Error for JsonError {}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Takes the next byte if it is one of these.
    fn eat(&mut self, any: &[u8]) -> bool {
        let found = self.peek().is_some_and(|b| any.contains(&b));
        self.at += usize::from(found);
        found
    }

    /// Takes bytes for as long as they fit, and returns how many.
    fn run(&mut self, fits: impl Fn(u8) -> bool) -> usize {
        let len = self.text.as_bytes()[self.at..].iter().take_while(|&&b| fits(b)).count();
        self.at += len;
        len
    }

    fn skip_space(&mut self) {
        self.run(|b| matches!(b, b' ' | b'\t' | b'\n' | b'\r'));
    }

    fn require(&self, holds: bool) -> Result<(), JsonError> {
        match (holds, self.peek()) {
            (true, _) => Ok(()),
            (false, Some(_)) => Err(JsonError { problem: "unexpected character", at: self.at }),
            (false, None) => Err(JsonError { problem: "unexpected end", at: self.at }),
        }
    }

    fn expect(&mut self, any: &[u8]) -> Result<(), JsonError> {
        let found = self.eat(any);
        self.require(found)
    }

    fn value(&mut self, depth: usize) -> Result<Json<'a>, JsonError> {
        self.skip_space();
        let start = self.at;
        match self.peek() {
            Some(b'{') => self.container(b'}', depth),
            Some(b'[') => self.container(b']', depth),
            Some(b'"') => self.string(),
            Some(b't') => self.word("true"),
            Some(b'f') => self.word("false"),
            Some(b'n') => self.word("null"),
            _ => self.number(),
        }?;
        Ok(Json(&self.text[start..self.at]))
    }

    fn container(&mut self, close: u8, depth: usize) -> Result<(), JsonError> {
        if depth == MAX_DEPTH {
            return Err(JsonError { problem: "nested too deeply", at: self.at });
        }
        self.at += 1;
        self.skip_space();
        if self.eat(&[close]) {
            return Ok(());
        }
        loop {
            if close == b'}' {
                self.skip_space();
                self.string()?;
                self.skip_space();
                self.expect(b":")?;
            }
            self.value(depth + 1)?;
            self.skip_space();
            if !self.eat(b",") {
                return self.expect(&[close]);
            }
        }
    }

    fn word(&mut self, word: &str) -> Result<(), JsonError> {
        word.bytes().try_for_each(|b| self.expect(&[b]))
    }

    fn string(&mut self) -> Result<(), JsonError> {
        self.expect(b"\"")?;
        loop {
            self.run(|b| b >= b' ' && b != b'"' && b != b'\\');
            if !self.eat(b"\\") {
                return self.expect(b"\"");
            }
            if self.eat(b"u") {
                (0..4).try_for_each(|_| self.expect(b"0123456789abcdefABCDEF"))?;
            } else {
                self.expect(b"\"\\/bfnrt")?;
            }
        }
    }

    fn number(&mut self) -> Result<(), JsonError> {
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        if self.eat(b".") {
            self.digits()?;
        }
        if self.eat(b"eE") {
            self.eat(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), JsonError> {
        let len = self.run(|b| b.is_ascii_digit());
        self.require(len > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &str) -> Json<'_> {
        Json::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn reads_fields() {
        let doc = json("\u{feff} { \"in\": {\"n\": 1}, \"n\" : 2, \"\\u006e\": -3e2, \"l\": [true , null,[]] }\r\n");
        assert_eq!(doc.get("n").unwrap().as_f64(), Some(-300.0));
        assert_eq!(doc.get("in").unwrap().get("n").unwrap().as_i64(), Some(1));
        let items: Vec<_> = doc.get("l").unwrap().items().unwrap().collect();
        assert_eq!((items.len(), items[0].as_bool(), items[1].is_null()), (3, Some(true), true));
        assert!(doc.get("absent").is_none() && items[2].get("n").is_none());
    }

    #[test]
    fn a_value_has_only_its_own_type() {
        assert_eq!(json("\"1\"").as_f64(), None);
        assert_eq!(json("1").as_str(), None);
        assert_eq!(json("1.5").as_i64(), None);
        assert_eq!(json("1e999").as_f64(), None);
    }

    #[test]
    fn decodes_escapes() {
        let text = json(r#""é\n\\\"\/\ud83d\ude00\ud83d!""#).as_str();
        assert_eq!(text.unwrap(), "é\n\\\"/😀\u{fffd}!");
    }

    #[test]
    fn refuses_what_is_not_json() {
        for text in [
            "",
            "{",
            "[1,]",
            "{\"a\":1,}",
            "{a:1}",
            "{\"a\" 1}",
            "[1}",
            "1 2",
            "01",
            "1.",
            "-",
            "+1",
            "tru",
            "é",
            "\"a",
            "\"\n\"",
            "\"\\x\"",
            "\"\\u12é\"",
        ] {
            assert!(Json::parse(text.as_bytes()).is_err(), "accepted {text:?}");
        }
        assert_eq!(Json::parse(b"\"\xff\"").unwrap_err().to_string(), "not UTF-8 at byte 1");
        assert_eq!(Json::parse(&[b'['; 100_000]).unwrap_err().to_string(), "nested too deeply at byte 128");
    }
}
