//! Settings, and the list of their latest changes, from which other nodes update their copies.

use tokio_postgres::Row;

use super::rows::{Columns, text};
use super::statement::{Statement, sql};
use crate::SettingChanges;

/// `setting_changes` holds this many of the latest changes.
const CHANGES_KEPT: i64 = 4096;

/// Sets or removes a setting. The lock on `meta` puts the changes into the order of their commits.
pub(super) fn write<'w>(kind: &'w str, key: &'w str, value: Option<&'w str>) -> Statement<'w> {
    sql!(
        "WITH counted AS (
             UPDATE meta SET settings_version = settings_version + 1 RETURNING settings_version AS version
         ), listed AS (
             INSERT INTO setting_changes SELECT version % $4, version, $1, $2 FROM counted
             ON CONFLICT (slot) DO UPDATE SET version = excluded.version, kind = $1, key = $2
         ), removed AS (
             DELETE FROM settings WHERE $3::text IS NULL AND kind = $1 AND md5(key) = md5($2::text)
         )
         INSERT INTO settings SELECT $1, $2, $3 WHERE $3 IS NOT NULL
         ON CONFLICT (kind, md5(key)) DO UPDATE SET value = $3",
        kind, text(key), value.map(text), CHANGES_KEPT,
    )
}

/// Gives a row for each change, or else one row with the version alone.
pub(super) fn changes_after(kind: &str, version: Option<u64>) -> Statement<'_> {
    sql!(
        "SELECT settings_version, changed.key, value FROM meta
         LEFT JOIN setting_changes AS changed ON changed.kind = $1 AND version > $2
         LEFT JOIN settings ON settings.kind = $1 AND md5(settings.key) = md5(changed.key)",
        kind,
        version.map(u64::cast_signed),
    )
}

pub(super) fn changes(rows: &[Row], after: Option<u64>) -> SettingChanges {
    let version = rows.first().map_or(0, |row| row.count("settings_version"));
    let missed = after.and_then(|after| version.checked_sub(after));
    let are_all_kept = missed.is_some_and(|missed| missed.cast_signed() <= CHANGES_KEPT);
    let change = |row: &Row| Some((row.optional_text("key")?, row.optional_text("value")));
    SettingChanges {
        version,
        changed: are_all_kept.then(|| rows.iter().filter_map(change).collect()),
    }
}
