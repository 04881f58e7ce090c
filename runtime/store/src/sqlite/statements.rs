//! The statements of one commit, which are run and also written down for the journal.
//!
//! Running them again on the same database has the same effect, except that the random stamps in
//! `unindexed` differ, which does no harm. The journal holds their text, so it
//! needs to know nothing about any kind of write, and a later version can read it as it is. All
//! numbers are little-endian:
//!
//! ```text
//! statement = a TEXT with its SQL  each of its parameters  END
//! value     = NULL | INTEGER i64 | REAL f64 | TEXT u32 bytes | BLOB u32 bytes
//! ```

use rusqlite::types::{FromSql, ToSqlOutput, ValueRef};
use rusqlite::{Connection, Error, Result, ToSql, params_from_iter};

/// The byte that each value begins with. These are stored, so they never change.
const END: u8 = 0;
const NULL: u8 = 1;
const INTEGER: u8 = 2;
const REAL: u8 = 3;
const TEXT: u8 = 4;
const BLOB: u8 = 5;

pub(super) struct Statements<'c> {
    connection: &'c Connection,
    /// This is `None` once the journal could not take the statements.
    written: Option<Vec<u8>>,
    room: usize,
}

impl<'c> Statements<'c> {
    /// Statements that are written down for as long as they take less than `room` bytes.
    pub fn new(connection: &'c Connection, room: usize) -> Self {
        Self { connection, written: Some(Vec::with_capacity(room.min(8 << 10))), room }
    }

    pub fn execute(&mut self, sql: &str, values: &[&dyn ToSql]) -> Result<()> {
        self.write_down(sql, values)?;
        self.connection.prepare_cached(sql)?.execute(values).map(drop)
    }

    /// Runs an `INSERT`, and gives its row's number.
    pub fn insert(&mut self, sql: &str, values: &[&dyn ToSql]) -> Result<i64> {
        self.execute(sql, values).map(|()| self.connection.last_insert_rowid())
    }

    /// Gives the one value of a query, which must change nothing.
    pub fn select<T: FromSql>(&self, sql: &str, values: &[&dyn ToSql]) -> Result<T> {
        let mut select = self.connection.prepare_cached(sql)?;
        if !select.readonly() {
            return Err(Error::InvalidQuery);
        }
        select.query_one(values, |row| row.get(0))
    }

    /// The connection itself, for work that is not written down. The commit then cannot go to the
    /// journal.
    pub fn unwritten(&mut self) -> &'c Connection {
        self.written = None;
        self.connection
    }

    /// What to give the journal, if that can have all of the commit.
    pub fn into_written(self) -> Option<Vec<u8>> {
        self.written
    }

    fn write_down(&mut self, sql: &str, values: &[&dyn ToSql]) -> Result<()> {
        let Some(mut written) = self.written.take() else { return Ok(()) };
        for value in [&sql as &dyn ToSql].iter().chain(values) {
            let output = value.to_sql()?;
            let value = if let ToSqlOutput::Owned(value) = &output {
                value.into()
            } else if let ToSqlOutput::Borrowed(value) = output {
                value
            } else {
                return Ok(());
            };
            let bytes = value.as_bytes().map_or(0, <[u8]>::len);
            if written.len() + bytes >= self.room {
                return Ok(());
            }
            write_value(&mut written, value);
        }
        written.push(END);
        self.written = Some(written);
        Ok(())
    }
}

/// Runs the statements that have been `written` down.
pub(super) fn replay(connection: &Connection, mut written: &[u8]) -> Result<()> {
    while !written.is_empty() {
        let sql = take_value(&mut written)?.ok_or(Error::InvalidQuery)?;
        let mut values = Vec::new();
        while let Some(value) = take_value(&mut written)? {
            values.push(ToSqlOutput::Borrowed(value));
        }
        connection.prepare_cached(sql.as_str()?)?.execute(params_from_iter(values))?;
    }
    Ok(())
}

fn write_value(out: &mut Vec<u8>, value: ValueRef<'_>) {
    let mut write = |kind, head: &[u8], bytes: &[u8]| {
        out.push(kind);
        out.extend_from_slice(head);
        out.extend_from_slice(bytes);
    };
    match value {
        ValueRef::Null => write(NULL, &[], &[]),
        ValueRef::Integer(number) => write(INTEGER, &number.to_le_bytes(), &[]),
        ValueRef::Real(number) => write(REAL, &number.to_le_bytes(), &[]),
        ValueRef::Text(text) => write(TEXT, &(text.len() as u32).to_le_bytes(), text),
        ValueRef::Blob(blob) => write(BLOB, &(blob.len() as u32).to_le_bytes(), blob),
    }
}

/// Takes a value off the front of `bytes`. Gives `None` at the end of a statement.
fn take_value<'b>(bytes: &mut &'b [u8]) -> Result<Option<ValueRef<'b>>> {
    let [kind] = take(bytes)?;
    Ok(Some(match kind {
        END => return Ok(None),
        NULL => ValueRef::Null,
        INTEGER => ValueRef::Integer(i64::from_le_bytes(take(bytes)?)),
        REAL => ValueRef::Real(f64::from_le_bytes(take(bytes)?)),
        TEXT => ValueRef::Text(take_with_length(bytes)?),
        BLOB => ValueRef::Blob(take_with_length(bytes)?),
        _ => return Err(Error::InvalidQuery),
    }))
}

fn take<const COUNT: usize>(bytes: &mut &[u8]) -> Result<[u8; COUNT]> {
    let (taken, rest) = bytes.split_first_chunk().ok_or(Error::InvalidQuery)?;
    *bytes = rest;
    Ok(*taken)
}

fn take_with_length<'b>(bytes: &mut &'b [u8]) -> Result<&'b [u8]> {
    let length = u32::from_le_bytes(take(bytes)?) as usize;
    bytes.split_off(..length).ok_or(Error::InvalidQuery)
}

#[cfg(test)]
mod tests {
    use rusqlite::params;
    use rusqlite::types::Value;

    use super::*;

    const INSERT: &str = "INSERT INTO any VALUES (?)";

    fn database() -> Connection {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("CREATE TABLE any (value)").unwrap();
        connection
    }

    fn values(connection: &Connection) -> Vec<Value> {
        let mut select = connection.prepare("SELECT value FROM any ORDER BY rowid").unwrap();
        select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    #[test]
    fn a_replay_stores_the_same_values_of_every_type() {
        let [first, second] = [database(), database()];
        let mut statements = Statements::new(&first, 1000);
        for value in params![None::<i64>, i64::MIN, 0.5, "", "a\0é", [0_u8, 255], true] {
            statements.execute(INSERT, &[value]).unwrap();
        }
        replay(&second, &statements.into_written().unwrap()).unwrap();
        assert_eq!((values(&second).len(), values(&second)), (7, values(&first)));
    }

    #[test]
    fn what_outgrows_its_room_is_run_all_the_same_and_not_written_down() {
        let connection = database();
        let mut statements = Statements::new(&connection, 100);
        for text in ["x".repeat(100), "short".into()] {
            statements.execute(INSERT, params![text]).unwrap();
        }
        assert_eq!((statements.into_written(), values(&connection).len()), (None, 2));
    }

    #[test]
    fn no_change_passes_for_a_query() {
        let connection = database();
        let statements = Statements::new(&connection, 100);
        assert!(statements.select::<i64>("INSERT INTO any VALUES (1) RETURNING 1", &[]).is_err());
        assert_eq!(values(&connection), []);
    }
}
