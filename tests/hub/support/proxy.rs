//! A TCP proxy in front of a database, whose connections can be made to fall silent.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub struct Proxy {
    /// The database's URL, through the proxy.
    pub url: String,
    pub address: String,
    shared: Arc<Shared>,
}

/// Some bytes that the proxy has read.
pub struct Packet<'p> {
    /// Connections are numbered from 0, as they come.
    pub connection: usize,
    /// Whether the bytes go to the database.
    pub is_request: bool,
    pub bytes: &'p [u8],
}

type Rule = Arc<dyn Fn(&Packet<'_>) -> bool + Send + Sync>;

#[derive(Default)]
struct Shared {
    rule: Mutex<Option<Rule>>,
    connections: AtomicUsize,
    sockets: Mutex<Vec<TcpStream>>,
    is_closed: AtomicBool,
}

impl Packet<'_> {
    pub fn holds(&self, text: &str) -> bool {
        self.bytes.windows(text.len()).any(|window| window == text.as_bytes())
    }
}

impl Proxy {
    pub fn to(url: &str) -> Self {
        let target = super::database::address_of(url).to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let url = url.replace(&target, &address);
        let proxy = Self { url, address, shared: Arc::default() };
        let shared = proxy.shared.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().take_while(|_| !shared.is_closed.load(SeqCst)) {
                shared.connect(near.unwrap(), TcpStream::connect(&target).unwrap());
            }
        });
        proxy
    }

    /// From the first packet for which `rule` holds, that direction of its connection passes
    /// nothing more, not even its closing. This replaces the rule before it.
    pub fn silence(&self, rule: impl Fn(&Packet<'_>) -> bool + Send + Sync + 'static) {
        *self.shared.rule.lock().unwrap() = Some(Arc::new(rule));
    }

    /// Silences the connections that there are, and lets new ones work.
    pub fn silence_present(&self) {
        let count = self.connections();
        self.silence(move |packet| packet.connection < count);
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }
}

impl Shared {
    fn connect(self: &Arc<Self>, near: TcpStream, far: TcpStream) {
        let connection = self.connections.fetch_add(1, SeqCst);
        for (is_request, from, to) in [(true, &near, &far), (false, &far, &near)] {
            to.set_nodelay(true).unwrap();
            let mut from = from.try_clone().unwrap();
            let mut to = to.try_clone().unwrap();
            let shared = self.clone();
            std::thread::spawn(move || {
                let mut buffer = vec![0; 64 << 10];
                let mut is_silent = false;
                loop {
                    let length = from.read(&mut buffer).unwrap_or(0);
                    let packet = Packet { connection, is_request, bytes: &buffer[..length] };
                    let rule = shared.rule.lock().unwrap().clone();
                    is_silent = is_silent || rule.is_some_and(|rule| rule(&packet));
                    if length == 0 || (!is_silent && to.write_all(packet.bytes).is_err()) {
                        break;
                    }
                }
                if !is_silent {
                    let _ = to.shutdown(Shutdown::Write);
                }
            });
        }
        self.sockets.lock().unwrap().extend([near, far]);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        let _ = TcpStream::connect(&self.address);
        for socket in self.shared.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
