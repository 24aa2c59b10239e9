//! How a request fails: ntfy's JSON, whose `error` names the cause and the next step.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hushcast::{ChannelError, Error, ErrorKind};
use serde_json::json;

use crate::failure::Failure;

pub(super) type Answer<T = Response> = Result<T, Problem>;

#[derive(Debug)]
pub(super) struct Problem {
    status: StatusCode,
    /// The last two digits of ntfy's code.
    detail: u16,
    message: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, detail: if status == StatusCode::BAD_REQUEST { 0 } else { 1 }, message: message.to_string() }
    }

    pub(super) fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn with_detail(self, detail: u16) -> Self {
        Self { detail, ..self }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let http = self.status.as_u16();
        let json =
            json!({ "code": u32::from(http) * 100 + u32::from(self.detail), "http": http, "error": self.message });
        let mut response = (self.status, Json(json)).into_response();
        let header = match self.status {
            // Not Basic: a browser would remember the password, and lend it to any page.
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        use ChannelError::*;
        let status = match &error {
            Error::Channel(UnknownChannel(_) | UnknownMember { .. } | UnknownInvite(_)) => StatusCode::NOT_FOUND,
            Error::UnknownPeer(_) | Error::UnknownToken(_) => StatusCode::NOT_FOUND,
            Error::Channel(TooLarge { .. }) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Channel(Rejected { .. }) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Channel(ReadOnly(_) | Removed(_) | NotOwner { .. }) => StatusCode::FORBIDDEN,
            // Senders try again after a 5xx, and after nothing else.
            Error::Channel(Storage(_) | OutboxFull(_) | Joining(_) | Behind(_)) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Closed | Error::Unreachable(_) | Error::File { .. } => StatusCode::SERVICE_UNAVAILABLE,
            _ if error.kind() == ErrorKind::Usage => StatusCode::BAD_REQUEST,
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, error)
    }
}

impl From<ChannelError> for Problem {
    fn from(error: ChannelError) -> Self {
        Error::from(error).into()
    }
}

impl From<Failure> for Problem {
    fn from(Failure { kind, message }: Failure) -> Self {
        Self::new(
            if kind == ErrorKind::Usage { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE },
            message,
        )
    }
}
