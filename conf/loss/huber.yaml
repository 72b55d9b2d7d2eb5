name: huber
