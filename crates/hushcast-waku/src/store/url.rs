//! The address of a PostgreSQL database, which may hold a password.

use std::{fmt, str::FromStr};

/// `postgres://user:password@host:port/database?option=value`. Neither it nor its errors show the text.
#[derive(Clone, PartialEq, Eq)]
pub struct StoreUrl(String);

/// The text is not the URL of a PostgreSQL database.
#[derive(Debug, thiserror::Error)]
#[error(
    "the store URL must look like postgres://user:password@host:5432/database, with any @ / ? or % in the password \
     percent-encoded"
)]
pub struct InvalidStoreUrl;

impl StoreUrl {
    #[cfg(feature = "postgres")]
    pub(super) fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for StoreUrl {
    type Err = InvalidStoreUrl;

    fn from_str(text: &str) -> Result<Self, InvalidStoreUrl> {
        let Some(("postgres" | "postgresql", rest)) = text.split_once("://") else {
            return Err(InvalidStoreUrl);
        };
        // Otherwise part of a password would pass for the host or an option, which errors do show.
        let credentials = rest.rsplit_once('@').map_or("", |(credentials, _)| credentials);
        if credentials.contains(['@', '/', '?']) { Err(InvalidStoreUrl) } else { Ok(Self(text.to_owned())) }
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StoreUrl(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn password_is_never_shown_and_never_mistaken_for_something_else() {
        assert_eq!(format!("{:?}", "postgres://me:hunter2@db/waku".parse::<StoreUrl>().unwrap()), "StoreUrl(..)");
        for text in ["postgres://me:a@hunter2@db/waku", "postgres://me:a?hunter2@db", "mysql://me:hunter2@db", ""] {
            assert!(text.parse::<StoreUrl>().is_err(), "{text}");
        }
    }
}
