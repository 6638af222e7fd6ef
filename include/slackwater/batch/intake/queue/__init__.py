"""Taking jobs from RabbitMQ. Only `broker` needs the `rabbitmq` extra."""
