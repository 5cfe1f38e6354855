fn main() -> std::io::Result<()> {
    servesim_sources::digest(&["src"])
}
