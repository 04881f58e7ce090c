//! Reads a thread's tree, and the large values to which its links point.

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use runbus_protocol::pieces::Link;
use runbus_protocol::{NodeId, ThreadRows};
use runbus_store::{InStore, ThreadKey};

use super::Hub;
use crate::error::HubError;
use crate::history::{MessageNode, MessageQuery, UnfinishedImports, nodes_page, path_page};
use crate::log::LongRead;

/// Base64 is read as browsers read it.
const FORGIVING: GeneralPurposeConfig = GeneralPurposeConfig::new()
    .with_decode_padding_mode(DecodePaddingMode::Indifferent)
    .with_decode_allow_trailing_bits(true);

impl Hub {
    /// A page of one path of a thread, oldest first. More comes before it if its first message has
    /// a parent. Of a live run it has the input's messages, and not yet the agent's.
    pub async fn messages(
        &self,
        thread_id: &str,
        query: MessageQuery,
    ) -> Result<Vec<MessageNode>, HubError> {
        let head = self.thread_record(thread_id).await?.position.head.node;
        let thread = self.caller.thread_key(thread_id);
        self.read_long(LongRead::Page, move |store| path_page(store, &thread, head, query)).await
    }

    /// A page of the nodes of all branches, in the order of their ids, from the one after `after`.
    /// It is empty after the last.
    pub async fn nodes(
        &self,
        thread_id: &str,
        after: NodeId,
        limit: Option<u32>,
    ) -> Result<Vec<MessageNode>, HubError> {
        self.thread_record(thread_id).await?;
        let thread = self.caller.thread_key(thread_id);
        self.read_long(LongRead::Page, move |store| nodes_page(store, &thread, after, limit)).await
    }

    /// The bytes of the large value to which `link` points, if its thread still has it. The link
    /// itself is the credential, so this works for any caller.
    pub async fn linked_value(&self, link: &Link) -> Result<Option<Bytes>, HubError> {
        let thread = ThreadKey::new(link.tenant(), link.thread_id());
        let id = link.id;
        let shared_bytes = self.parts.shared_bytes.clone();
        // Anyone can name a tenant in a link, so that counts only once the value has been found.
        let tenants = self.parts.tenants.clone();
        let reading = self.parts.reader.read_for_hub(move |store| {
            let Some(piece) = store.pieces(&thread, &[id])?.pop() else { return Ok(None) };
            if UnfinishedImports::read(store)?.has(&thread.tenant, &thread.thread_id) {
                return Ok(None);
            }
            let tenant = tenants.get(&thread.tenant);
            if tenant.memory().is_short() {
                return Err(HubError::Overloaded);
            }
            let piece = InStore::new(store, &thread).whole(piece)?;
            let alphabet = if piece.text.contains(['-', '_']) { &URL_SAFE } else { &STANDARD };
            let decoded = GeneralPurpose::new(alphabet, FORGIVING).decode(&*piece.text).ok();
            Ok(decoded.map(|bytes| shared_bytes.share(&bytes, tenant.memory())))
        });
        reading.await
    }
}
