"""Makes one call, and prints the answer that has its correlation id. With no reply queue it declares an exclusive one."""
import sys
import uuid

import pika

url, queue, body, reply_to = sys.argv[1:]
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
reply_to = reply_to or channel.queue_declare(queue="", exclusive=True).method.queue
call_id = str(uuid.uuid4())


def hear(ch, method, properties, answer):
    if properties.correlation_id != call_id:
        sys.exit(f"the answer has the correlation id {properties.correlation_id!r}")
    print(answer.decode())
    ch.stop_consuming()


channel.basic_consume(queue=reply_to, on_message_callback=hear, auto_ack=True)
channel.basic_publish(exchange="", routing_key=queue, properties=pika.BasicProperties(reply_to=reply_to, correlation_id=call_id), body=body)
channel.start_consuming()
