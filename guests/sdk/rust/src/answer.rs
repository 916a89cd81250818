use std::time::Duration;

/// A classifier's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Offer the message to these outputs of its route, with these headers set.
    Send { outputs: Vec<String>, headers: Vec<(String, String)> },
    /// Acknowledge the message and send it nowhere.
    Drop,
    /// Fail the message for good, with a reason for the operator.
    Refuse(String),
}

impl Verdict {
    /// Offers the message to one output.
    pub fn send(output: impl Into<String>) -> Self {
        Self::send_all([output])
    }

    /// Offers the message to several outputs.
    pub fn send_all(outputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Send { outputs: outputs.into_iter().map(Into::into).collect(), headers: Vec::new() }
    }

    /// Fails the message for good.
    pub fn refuse(reason: impl Into<String>) -> Self {
        Self::Refuse(reason.into())
    }

    /// Also sets a header on what is sent. Other verdicts send nothing, and are unchanged.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        if let Self::Send { headers, .. } = &mut self {
            headers.push((name.into(), value.into()));
        }
        self
    }
}

/// A dead-letter policy's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// Keep the message for an operator.
    Park,
    /// Try again after this delay, or on the route's schedule if it is zero.
    /// The router parks the message instead once it has no attempts left.
    Retry(Duration),
    /// Send the message to this output of its route.
    Divert(String),
    /// Acknowledge the message and keep no copy.
    Discard,
}
