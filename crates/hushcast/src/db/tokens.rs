//! The hashes of the home's tokens, and what each may do.

use super::{Db, Stored, decode, encode};
use crate::Grant;
use crate::access::{GrantTable, TokenHash};

impl Db {
    pub(crate) fn grants(&self) -> Stored<GrantTable> {
        let mut grants = GrantTable::new();
        self.scan("SELECT hash, grant FROM tokens", [], |row| {
            grants.insert(row.get(0)?, decode::<Grant>(row, 1)?.into());
            Ok(true)
        })?;
        Ok(grants)
    }

    pub(crate) fn add_grant(&self, hash: &TokenHash, grant: &Grant) -> Stored<()> {
        self.drop_grants(Grant::has_expired)?;
        self.run("REPLACE INTO tokens VALUES (?, ?)", (hash, encode(grant)?)).map(drop)
    }

    /// Returns how many went.
    pub(crate) fn drop_grants(&self, goes: impl Fn(&Grant) -> bool) -> Stored<usize> {
        let going = self.grants()?.into_iter().filter(|(_, grant)| goes(grant));
        going.map(|(hash, _)| self.run("DELETE FROM tokens WHERE hash = ?", [hash])).sum()
    }
}
