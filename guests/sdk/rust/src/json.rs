use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A JSON value that serde_json has checked, and that is read in place: enough to take
/// a few fields from a body or a configuration. It displays as its own text.
///
/// ```
/// # use router_guest::Json;
/// let order = Json::parse(br#"{"item": {"price": 2.5}}"#).unwrap();
/// let price = order.get("item").and_then(|item| item.get("price")?.as_f64());
/// assert_eq!(price, Some(2.5));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(&'a RawValue);

/// Why some bytes are not JSON, or not the JSON that was expected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonError(String);

impl<'a> Json<'a> {
    /// Checks that all of `bytes`, after any byte-order mark, is one JSON value.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, JsonError> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        Ok(Self(serde_json::from_slice(bytes)?))
    }

    /// Decodes the value into a `serde_json::Value`, or into a type of your own.
    pub fn decode<T: Deserialize<'a>>(self) -> Result<T, JsonError> {
        Ok(serde_json::from_str(self.0.get())?)
    }

    /// An object's member. Of several with that name, it is the last.
    pub fn get(self, name: &str) -> Option<Self> {
        self.members()?.filter(|(n, _)| n == name).last().map(|(_, value)| value)
    }

    /// An object's names and values, in the order of its text.
    pub fn members(self) -> Option<impl Iterator<Item = (Cow<'a, str>, Json<'a>)>> {
        let members = serde_json::Deserializer::from_str(self.0.get()).deserialize_map(MembersVisitor);
        Some(members.ok()?.into_iter())
    }

    /// An array's values.
    pub fn items(self) -> Option<impl Iterator<Item = Json<'a>>> {
        Some(self.decode::<Vec<&RawValue>>().ok()?.into_iter().map(Json))
    }

    /// A string, with its escapes decoded. Each of the three bytes of half a surrogate pair becomes U+FFFD.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        Some(self.decode::<Text>().ok()?.0)
    }

    /// A number that is within the range of `f64`.
    pub fn as_f64(self) -> Option<f64> {
        self.0.get().parse().ok().filter(|n: &f64| n.is_finite())
    }

    /// A number that fits, written with no fraction or exponent.
    pub fn as_i64(self) -> Option<i64> {
        self.0.get().parse().ok()
    }

    pub fn as_bool(self) -> Option<bool> {
        self.0.get().parse().ok()
    }

    pub fn is_null(self) -> bool {
        self.0.get() == "null"
    }
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.get())
    }
}

impl From<serde_json::Error> for JsonError {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for JsonError {}

/// Keeps an object's order and its repeated names, as a map would not.
struct MembersVisitor;

impl<'a> Visitor<'a> for MembersVisitor {
    type Value = Vec<(Cow<'a, str>, Json<'a>)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((Text(name), value)) = map.next_entry()? {
            members.push((name, Json(value)));
        }
        Ok(members)
    }
}

/// A string that is borrowed if it has no escapes. It is read as bytes,
/// because serde_json otherwise refuses half a surrogate pair.
struct Text<'a>(Cow<'a, str>);

impl<'a> Deserialize<'a> for Text<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(TextVisitor)
    }
}

struct TextVisitor;

impl<'a> Visitor<'a> for TextVisitor {
    type Value = Text<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'a [u8]) -> Result<Text<'a>, E> {
        Ok(Text(String::from_utf8_lossy(bytes)))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text<'a>, E> {
        Ok(Text(String::from_utf8_lossy(bytes).into_owned().into()))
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
    fn keeps_the_order_of_members_and_the_digits_of_numbers() {
        let members = json(r#"{"b": 1.10, "\ud83d": 2, "b": 123456789012345678901}"#).members().unwrap();
        let values: Vec<_> = members.map(|(_, value)| value.to_string()).collect();
        assert_eq!(values, ["1.10", "2", "123456789012345678901"]);
    }

    #[test]
    fn a_value_has_only_its_own_type() {
        assert_eq!(json("\"1\"").as_f64(), None);
        assert_eq!(json("1").as_str(), None);
        assert_eq!(json("[97]").as_str(), None);
        assert_eq!(json("1.5").as_i64(), None);
        assert_eq!(json("1e999").as_f64(), None);
    }

    #[test]
    fn decodes_escapes() {
        let text = json(r#""é\n\\\"\/\ud83d\ude00\ud83d!""#).as_str();
        assert_eq!(text.unwrap(), "é\n\\\"/😀\u{fffd}\u{fffd}\u{fffd}!");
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
        assert!(Json::parse(b"\"\xff\"").is_err());
        let error = Json::parse(&[b'['; 100_000]).unwrap_err();
        assert!(error.to_string().contains("line 1 column 100000"), "{error}");
    }
}
