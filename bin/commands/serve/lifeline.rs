//! Ending with the process that started the hub, however that one ends.

/// Resolves at the end of standard input, or, unless `is_watched`, never.
pub async fn cut(is_watched: bool) {
    if !is_watched {
        return std::future::pending().await;
    }
    let (ended, has_ended) = tokio::sync::oneshot::channel();
    // A read on the runtime's own threads would keep the process from exiting.
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        ended.send(())
    });
    let _ = has_ended.await;
}
