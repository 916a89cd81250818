use std::borrow::Cow;

/// What a guest sees of a message. Text that is not UTF-8 has U+FFFD in place
/// of the bad bytes. An absent field is empty or zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    pub body: &'a [u8],
    /// The NATS subject or the AMQP routing key.
    pub subject: Cow<'a, str>,
    pub id: Cow<'a, str>,
    /// The stream or queue that the message was read from.
    pub origin: Cow<'a, str>,
    /// The application's headers as names and values, sorted by name.
    pub headers: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// The last route that carried the message.
    pub route: Cow<'a, str>,
    /// How many routes have carried it.
    pub hops: u32,

    // The AMQP properties.
    pub content_type: Cow<'a, str>,
    pub content_encoding: Cow<'a, str>,
    pub r#type: Cow<'a, str>,
    pub correlation_id: Cow<'a, str>,
    pub reply_to: Cow<'a, str>,
    pub app_id: Cow<'a, str>,
    pub expiration: Cow<'a, str>,
    pub priority: u8,
    /// In seconds since 1970.
    pub timestamp: i64,
}

impl Message<'_> {
    /// The value of the header with exactly that name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(n, _)| n == name).map(|(_, value)| &**value)
    }
}

/// A failure for a dead-letter policy to rule on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Case<'a> {
    pub message: Message<'a>,
    pub reason: Reason,
    /// For people; do not parse it.
    pub detail: Cow<'a, str>,
    /// The output that could not take the message, if one is to blame.
    pub output: Option<Cow<'a, str>>,
    /// The message's failures, this one included.
    pub attempts: u32,
    pub max_attempts: u32,
}

/// Why a message failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    #[default]
    Unroutable,
    GuestFailed,
    Refused,
    TooLarge,
    BadAddress,
    Malformed,
    ConditionFailed,
    TransformFailed,
    Unmatched,
    Loop,
    /// Another application's JetStream consumer gave up on it.
    ConsumerExhausted,
    /// Another application's queue dead-lettered it.
    DeadLettered,
    /// One that a later router has added.
    Other(String),
}

impl From<&str> for Reason {
    /// Reads a reason as operators see it on parked messages.
    fn from(name: &str) -> Self {
        match name {
            "unroutable" => Self::Unroutable,
            "guest_failed" => Self::GuestFailed,
            "refused" => Self::Refused,
            "too_large" => Self::TooLarge,
            "bad_address" => Self::BadAddress,
            "malformed" => Self::Malformed,
            "condition_failed" => Self::ConditionFailed,
            "transform_failed" => Self::TransformFailed,
            "unmatched" => Self::Unmatched,
            "loop" => Self::Loop,
            "consumer_exhausted" => Self::ConsumerExhausted,
            "dead_lettered" => Self::DeadLettered,
            other => Self::Other(other.into()),
        }
    }
}
