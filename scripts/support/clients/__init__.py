"""The clients that put load on a server: Minke's own, HBase's for Java, YCSB and raw sockets."""
