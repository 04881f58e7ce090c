//! The threads whose import has not been finished.
//!
//! An import takes many commits. Its thread is marked in the store before the first, and until the
//! mark is removed no caller may see the thread. If the import fails or its process dies, whoever
//! next claims the thread deletes it.

use runbus_store::{
    Filter, Page, Project, RunRecord, Store, StoreError, ThreadKey, ThreadRecord, Write,
};

use crate::error::HubError;

/// The kind of stored setting that is the mark.
const MARK: &str = "import";
/// A page of a list is filled up by at most this many reads. If it is still short, it has a cursor.
const READS_PER_PAGE: usize = 32;

/// The marked threads of all tenants. Nearly always there is none.
pub(crate) struct UnfinishedImports(Vec<ThreadKey>);

impl UnfinishedImports {
    pub fn read(store: &dyn Store) -> Result<Self, StoreError> {
        let mut threads = Vec::new();
        for (key, _) in store.settings(MARK)? {
            let (tenant, thread_id): (String, String) =
                serde_json::from_str(&key).map_err(StoreError::new)?;
            threads.push(ThreadKey::new(tenant, thread_id));
        }
        Ok(Self(threads))
    }

    /// Calls `read`, and returns its result with the threads of which it may have seen a part. The
    /// marks are read before and after it, since an import may end or begin meanwhile.
    pub fn around<T, E: From<StoreError>>(
        store: &dyn Store,
        read: impl FnOnce() -> Result<T, E>,
    ) -> Result<(T, Self), E> {
        let Self(mut threads) = Self::read(store)?;
        let result = read()?;
        for thread in Self::read(store)?.0 {
            if !threads.contains(&thread) {
                threads.push(thread);
            }
        }
        Ok((result, Self(threads)))
    }

    /// The write that sets or removes the mark of `thread`.
    pub fn mark(thread: &ThreadKey, is_unfinished: bool) -> Write {
        let key = serde_json::json!([thread.tenant, thread.thread_id]).to_string();
        Write::Setting { kind: MARK, key, value: is_unfinished.then(|| "{}".into()) }
    }

    pub fn has(&self, tenant: &str, thread_id: &str) -> bool {
        self.0.iter().any(|thread| *thread.tenant == *tenant && *thread.thread_id == *thread_id)
    }

    pub fn threads(&self) -> &[ThreadKey] {
        &self.0
    }
}

/// An entry of a list, which belongs to one thread.
pub(crate) trait Listed {
    fn thread_id(&self) -> &str;
}

impl Listed for ThreadRecord {
    fn thread_id(&self) -> &str {
        &self.thread_id
    }
}

impl Listed for RunRecord {
    fn thread_id(&self) -> &str {
        &self.thread_id
    }
}

/// The page that `list` gives for `filter`, with later entries in the place of those of unfinished
/// imports.
pub(crate) fn finished_page<T: Listed>(
    store: &dyn Store,
    tenant: &str,
    mut filter: Filter,
    list: impl Fn(&Filter) -> Result<Page<T>, HubError>,
) -> Result<Page<T>, HubError> {
    let mut entries = Vec::new();
    for _ in 0..READS_PER_PAGE {
        let (mut page, unfinished) = UnfinishedImports::around(store, || list(&filter))?;
        let is_hidden = |entry: &mut T| unfinished.has(tenant, entry.thread_id());
        let hidden = page.entries.extract_if(.., is_hidden).count();
        entries.append(&mut page.entries);
        filter.cursor = page.next_cursor;
        filter.limit = Some(hidden);
        if hidden == 0 || filter.cursor.is_none() {
            break;
        }
    }
    Ok(Page { entries, next_cursor: filter.cursor })
}

/// The projects of a tenant or of one of its users, without the threads of unfinished imports.
pub(crate) fn finished_projects(
    store: &dyn Store,
    tenant: &str,
    user: Option<&str>,
) -> Result<Vec<Project>, StoreError> {
    let (mut projects, unfinished) =
        UnfinishedImports::around(store, || store.projects(tenant, user))?;
    for thread in unfinished.threads().iter().filter(|thread| *thread.tenant == *tenant) {
        if let Some(thread) = store.thread(thread)?
            && (user.is_none() || user == thread.user.as_deref())
            && let Some(name) = thread.project
            && let Some(project) = projects.iter_mut().find(|project| project.name == name)
        {
            project.threads = project.threads.saturating_sub(1);
        }
    }
    projects.retain(|project| project.threads > 0);
    Ok(projects)
}
