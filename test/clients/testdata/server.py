"""An RPC server of the kind in RabbitMQ's tutorial: it declares its queue, and answers with Fibonacci numbers."""
import sys

import pika

url, queue = sys.argv[1:]
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
channel.queue_declare(queue=queue, durable=True)


def serve(ch, method, properties, body):
    a, b = 0, 1
    for _ in range(int(body)):
        a, b = b, a + b
    answer = pika.BasicProperties(correlation_id=properties.correlation_id, headers={"Served-For": properties.headers["Caller"]})
    ch.basic_publish(exchange="", routing_key=properties.reply_to, properties=answer, body=str(a))
    ch.basic_ack(delivery_tag=method.delivery_tag)


channel.basic_qos(prefetch_count=1)
channel.basic_consume(queue=queue, on_message_callback=serve)
print("serving", flush=True)
channel.start_consuming()
