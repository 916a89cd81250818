/// The most messages that a transform may make of one.
pub const MAX_PARTS: usize = 10_000;

/// One message of a transform's answer: the input, with these changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// `None` keeps the input's body.
    pub body: Option<Vec<u8>>,
    /// These are removed before `set_headers` are set.
    pub remove_headers: Vec<String>,
    pub set_headers: Vec<(String, String)>,
    pub set_properties: Vec<(Property, String)>,
}

impl Part {
    /// The input with another body.
    pub fn new_body(body: impl Into<Vec<u8>>) -> Self {
        Self { body: Some(body.into()), ..Self::same_body() }
    }

    /// The input with the body that it has, which is not copied.
    pub fn same_body() -> Self {
        Self { body: None, remove_headers: Vec::new(), set_headers: Vec::new(), set_properties: Vec::new() }
    }

    /// Also sets a header.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.set_headers.push((name.into(), value.into()));
        self
    }

    /// Also leaves out the input's header with exactly that name.
    #[must_use]
    pub fn without_header(mut self, name: impl Into<String>) -> Self {
        self.remove_headers.push(name.into());
        self
    }

    /// Also sets a property. The empty value clears it.
    #[must_use]
    pub fn with_property(mut self, property: Property, value: impl Into<String>) -> Self {
        self.set_properties.push((property, value.into()));
        self
    }
}

/// An AMQP property that a transform can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Property {
    ContentType,
    ContentEncoding,
    CorrelationId,
    ReplyTo,
    /// In milliseconds.
    Expiration,
    Type,
    AppId,
    /// From 0 to 255.
    Priority,
    /// In RFC 3339, or in seconds since 1970.
    Timestamp,
}

impl Property {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ContentType => "content_type",
            Self::ContentEncoding => "content_encoding",
            Self::CorrelationId => "correlation_id",
            Self::ReplyTo => "reply_to",
            Self::Expiration => "expiration",
            Self::Type => "type",
            Self::AppId => "app_id",
            Self::Priority => "priority",
            Self::Timestamp => "timestamp",
        }
    }
}
