//! Notices when the process that started the hub has ended, however it ended.

/// Resolves at the end of standard input, which the kernel closes when the parent has gone.
pub async fn stdin_closed() {
    let (ended, has_ended) = tokio::sync::oneshot::channel();
    // A read on one of the runtime's own OS threads would keep the process from exiting.
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        ended.send(())
    });
    let _ = has_ended.await;
}
