"""Other people's programs, which the scripts fetch, start on loopback and stop."""

JAVA = ["java", "-Djava.net.preferIPv4Stack=true", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
