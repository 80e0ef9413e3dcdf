//! The benchmark's two ends: a load generator and a backend. Both check every byte of every body.
//!
//!   load serve PORT
//!   load drive METHOD PATH UPLOAD STATUS DOWNLOAD CONNECTIONS ROUNDS PORT:PID...

mod backend;
mod client;
mod epoll;
mod wire;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", port] => backend::serve(number(port)),
        [
            "drive",
            method,
            path,
            upload,
            status,
            download,
            connections,
            rounds,
            proxies @ ..,
        ] => {
            let workload = client::Workload {
                method,
                path,
                upload: number(upload),
                status,
                download: number(download),
                connections: number(connections),
            };
            let proxies = proxies
                .iter()
                .map(|proxy| proxy.split_once(':').expect("PORT:PID"));
            client::drive(
                &workload,
                number(rounds),
                proxies.map(|(port, pid)| (number(port), number(pid))),
            );
        }
        _ => panic!("unknown arguments: {arguments:?}"),
    }
}

fn number<T: std::str::FromStr>(text: &str) -> T {
    text.parse()
        .unwrap_or_else(|_| panic!("not a number: {text:?}"))
}
